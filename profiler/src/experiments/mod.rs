//! Whatever makes several runs and compares them.

mod child_trace;
#[cfg(target_os = "linux")]
pub mod demo;
pub mod sweep;
pub mod sweetspot;
pub mod verify;
