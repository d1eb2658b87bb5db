//! Whatever makes several runs and compares them.

pub mod child_trace;
#[cfg(target_os = "linux")]
pub mod demo;
pub mod sweep;
pub mod verify;
