//! The command line. Each subcommand has a module that parses its options, calls a crate and
//! prints.

mod budget;
mod check;
mod completions;
#[cfg(target_os = "linux")]
mod demo;
mod device;
mod diff;
mod doctor;
mod fit;
mod import;
mod man;
#[cfg(target_os = "linux")]
mod mark;
#[cfg(target_os = "linux")]
mod metrics;
#[cfg(target_os = "linux")]
mod pin;
mod recipes;
mod report;
mod schema;
mod sweep;
mod sweetspot;
mod top;
mod trace;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};
use faultscope_host::status::{self, Status};
use faultscope_text::terminal;

const BAD_INPUT: u8 = 2;
const EXAMPLES: &str = "Examples:
  faultscope demo
  sudo faultscope trace -- llama-cli -m model.gguf -p Hello -n 16 -st
  faultscope report faultscope.trace -o report.html";

/// Profile the paging of a memory-mapped model: what each inference phase uses, loads and waits for
#[derive(Parser)]
#[command(name = "faultscope", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Trace(Box<trace::Args>),
    Report(report::Args),
    Top(top::Args),
    #[cfg(target_os = "linux")]
    Metrics(metrics::Args),
    #[cfg(target_os = "linux")]
    Demo(demo::Args),
    Run(faultscope_workloads::RunArgs),
    Check(check::Args),
    Budget(budget::Args),
    Diff(diff::Args),
    Fit(fit::Args),
    #[cfg(target_os = "linux")]
    Pin(pin::Args),
    Sweep(sweep::Args),
    Sweetspot(sweetspot::Args),
    Doctor(doctor::Args),
    #[cfg(target_os = "linux")]
    Mark(mark::Args),
    Import(import::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[cfg(target_os = "linux")]
    #[command(name = faultscope_remote::AGENT_COMMAND, hide = true)]
    Agent,
    #[cfg(target_os = "linux")]
    #[command(name = faultscope_pager::replay::COMMAND, hide = true)]
    Replay,
    #[cfg(target_os = "linux")]
    #[command(name = doctor::self_test::COMMAND, hide = true)]
    KnownAccesses {
        file: Option<std::path::PathBuf>,
    },
    #[cfg(not(target_os = "linux"))]
    #[command(hide = true)]
    Demo(AnyArgs),
    #[cfg(not(target_os = "linux"))]
    #[command(hide = true)]
    Mark(AnyArgs),
    #[cfg(not(target_os = "linux"))]
    #[command(hide = true)]
    Metrics(AnyArgs),
    #[cfg(not(target_os = "linux"))]
    #[command(hide = true)]
    Pin(AnyArgs),
}

/// Accepts any arguments for a Linux-only subcommand, so that it fails with an explanation.
#[cfg(not(target_os = "linux"))]
#[derive(clap::Args)]
struct AnyArgs {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    ignored: Vec<std::ffi::OsString>,
}

/// Runs the `faultscope` command on the process's arguments. Call it before starting any thread.
pub fn main() -> ExitCode {
    status::connect();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            if !error.use_stderr() || !status::send(&usage_failure(&error)) {
                let _ = error.print();
            }
            // `trace` exits with its command's status, so a 2 would look like the command's own.
            let is_trace = std::env::args_os().nth(1).is_some_and(|word| word == "trace");
            let bad_usage = if is_trace { trace::OWN_FAILURE } else { BAD_INPUT };
            return ExitCode::from(if error.use_stderr() { bad_usage } else { 0 });
        }
    };
    let result = match cli.command {
        Command::Trace(args) => {
            let failed = |error| fail(&error, trace::exit_code_of(&error));
            return trace::run(*args).unwrap_or_else(failed).into();
        }
        Command::Top(args) => top::run(&args),
        #[cfg(target_os = "linux")]
        Command::Metrics(args) => metrics::run(&args).map(succeeded),
        #[cfg(not(target_os = "linux"))]
        Command::Metrics(_) => Err(needs_linux("metrics")),
        Command::Check(args) => check::run(&args),
        Command::Fit(args) => fit::run(&args).map(succeeded),
        #[cfg(target_os = "linux")]
        Command::Pin(args) => pin::run(&args),
        Command::Sweep(args) => sweep::run(&args).map(succeeded),
        Command::Report(args) => report::run(&args).map(succeeded),
        #[cfg(target_os = "linux")]
        Command::Demo(args) => demo::run(&args).map(succeeded),
        Command::Run(args) => faultscope_workloads::run(&args).map(succeeded),
        Command::Budget(args) => budget::run(&args).map(succeeded),
        Command::Diff(args) => diff::run(&args).map(succeeded),
        Command::Sweetspot(args) => sweetspot::run(&args).map(succeeded),
        Command::Doctor(args) => doctor::run(&args),
        #[cfg(target_os = "linux")]
        Command::Mark(args) => mark::run(&args).map(succeeded),
        Command::Import(args) => import::run(args).map(succeeded),
        Command::Schema(args) => schema::run(&args).map(succeeded),
        Command::Completions(args) => completions::run(&args).map(succeeded),
        Command::Man(args) => man::run(&args).map(succeeded),
        #[cfg(target_os = "linux")]
        Command::Agent => faultscope_remote::agent::serve().map(succeeded),
        #[cfg(target_os = "linux")]
        Command::Replay => faultscope_pager::replay::run().map(succeeded),
        #[cfg(target_os = "linux")]
        Command::KnownAccesses { file } => {
            doctor::self_test::make_accesses(file.as_deref()).map(succeeded)
        }
        #[cfg(not(target_os = "linux"))]
        Command::Demo(_) => Err(needs_linux("demo")),
        #[cfg(not(target_os = "linux"))]
        Command::Mark(_) => Err(needs_linux("mark")),
        #[cfg(not(target_os = "linux"))]
        Command::Pin(_) => Err(needs_linux("pin")),
    };
    result.unwrap_or_else(|error| fail(&error, BAD_INPUT)).into()
}

/// A usage error for the status channel, without clap's "error: " label and usage text.
fn usage_failure(error: &clap::Error) -> Status {
    let rendered = error.to_string();
    let first_line = rendered.lines().next().unwrap_or_default();
    Status::Failed { message: first_line.trim_start_matches("error: ").to_owned() }
}

fn succeeded((): ()) -> u8 {
    0
}

#[cfg(not(target_os = "linux"))]
fn needs_linux(subcommand: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "`{subcommand}` needs a Linux kernel; from here, record on a device with `faultscope trace \
         --adb` or `faultscope trace --ssh HOST`"
    )
}

fn fail(error: &anyhow::Error, code: u8) -> u8 {
    // A reader such as `head` may close the pipe early, which is not a failure.
    if code == BAD_INPUT && is_broken_pipe(error) {
        return 0;
    }
    let message = format!("{error:#}");
    if !status::send(&Status::Failed { message: message.clone() }) {
        terminal::say(message);
    }
    code
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
