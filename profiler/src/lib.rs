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
mod child_trace;
mod cli;
#[cfg(all(target_os = "linux", any(test, feature = "fuzzing")))]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod import;
mod input;
mod options;
mod output;
mod package;
mod remote;
mod report;
mod sweep;
mod sweetspot;
mod terminal;
mod trace;
mod units;

pub use cli::main;
