//! A paging profiler for models that run from a memory map.

// Some portable code is called only on Linux. The Linux build still reports what is really dead.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod cli;
#[cfg(target_os = "linux")]
mod live;

fn main() -> std::process::ExitCode {
    cli::main()
}
