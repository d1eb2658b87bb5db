//! The commands that trace several runs and compare them: `sweep`, `demo` and `fit --verify`.

pub mod child_trace;
#[cfg(target_os = "linux")]
pub mod demo;
pub mod sweep;
pub mod verify;
