//! A paging profiler for models that run from a memory map.
//!
//! The stable interface is the `faultscope` command and its JSON. As a library this crate offers
//! only that command's entry point.

// Some portable code has only Linux callers. What has none at all, the Linux build reports.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod advice;
mod analysis;
#[cfg(target_os = "linux")]
mod capture;
mod cli;
mod experiments;
mod experts;
mod files;
#[cfg(all(target_os = "linux", any(test, feature = "fuzzing")))]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod import;
mod live;
#[cfg(target_os = "linux")]
mod model_files;
mod options;
mod package;
#[cfg(target_os = "linux")]
mod pager;
mod phases;
mod remote;
mod report;
mod status;
#[cfg(target_os = "linux")]
mod sys;
mod trace;
mod units;

pub use cli::main;
