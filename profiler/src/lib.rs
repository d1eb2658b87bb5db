//! A paging profiler for models that run from a memory map.
//!
//! The stable interface is the `faultscope` command and its JSON. As a library this crate offers
//! only that command's entry point.

mod analysis;
#[cfg(target_os = "linux")]
mod capture;
mod cli;
mod import;
mod options;
mod output;
mod report;
mod terminal;
mod trace;
mod units;

pub use cli::main;
