//! The loader without the profiler: `cargo run --example run -- text --model model.gguf`.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: faultscope_workloads::RunArgs,
}

fn main() -> ExitCode {
    match faultscope_workloads::run(&Command::parse().args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
