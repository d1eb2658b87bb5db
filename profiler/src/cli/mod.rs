//! The command line: one file a subcommand, which parses, calls and prints.

mod demo;
mod doctor;
mod import;
mod mark;
mod report;
mod trace;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::terminal;

const BAD_INPUT: u8 = 2;

/// Shows what each inference phase of a memory-mapped model touches, loads and waits for
#[derive(Parser)]
#[command(name = "faultscope", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Trace(trace::Args),
    Report(report::Args),
    Demo(demo::Args),
    Run(faultscope_workloads::RunArgs),
    Doctor(doctor::Args),
    Mark(mark::Args),
    Import(import::Args),
}

/// Runs the `faultscope` command on the process's arguments. Call it before starting any thread.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // `trace` passes on its command's status, so 2 could not be told from the command's own.
            let is_trace = std::env::args_os().nth(1).is_some_and(|word| word == "trace");
            let bad_usage = if is_trace { trace::OWN_FAILURE } else { BAD_INPUT };
            return ExitCode::from(if error.use_stderr() { bad_usage } else { 0 });
        }
    };
    let result = match cli.command {
        Command::Trace(args) => {
            let failed = |error| fail(&error, trace::exit_code_of(&error));
            return trace::run(args).unwrap_or_else(failed).into();
        }
        Command::Report(args) => report::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Run(args) => faultscope_workloads::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Mark(args) => mark::run(&args),
        Command::Import(args) => import::run(args),
    };
    result.map_or_else(|error| fail(&error, BAD_INPUT), |()| 0).into()
}

fn fail(error: &anyhow::Error, code: u8) -> u8 {
    // A reader such as `head` that has seen enough is no failure.
    if code == BAD_INPUT
        && error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    terminal::say(format_args!("{error:#}"));
    code
}
