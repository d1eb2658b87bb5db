//! Whatever makes several runs and compares them.

mod child_trace;
#[cfg(target_os = "linux")]
pub mod demo;
#[cfg(target_os = "linux")]
pub mod self_test;
pub mod sweep;
pub mod sweetspot;
pub mod verify;
