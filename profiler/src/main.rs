//! A paging profiler for models that run from a memory map.

// Some portable code has only Linux callers. What has none at all, the Linux build reports.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod cli;
#[cfg(target_os = "linux")]
mod live;

fn main() -> std::process::ExitCode {
    cli::main()
}
