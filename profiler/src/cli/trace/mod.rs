//! `faultscope trace`

mod args;
#[cfg(target_os = "linux")]
mod local;
mod outputs;
#[cfg(target_os = "linux")]
mod pin;

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
};

use anyhow::Result;

pub use self::args::Args;
use faultscope_remote::{Interrupted, Job};
use faultscope_text::suffix;

use self::outputs::{Outputs, Ready};
use super::recipes;

/// The exit status when faultscope itself fails, as with `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;

/// Returns the exit status.
pub fn run(args: Args) -> Result<u8> {
    if args.device.for_host.is_none() {
        suffix::check(Some(&args.output), suffix::TRACE);
        suffix::check(args.json.as_deref().filter(|&json| json != args.output), suffix::JSON);
    }
    match args.device.job("trace") {
        Some(job) => on_device(&args, job),
        #[cfg(target_os = "linux")]
        None => local::run(args),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("trace")),
    }
}

fn on_device(args: &Args, job: Job) -> Result<u8> {
    let outputs = Outputs::create(&args.output, args.json.as_deref(), &args.recipe)?;
    let texts = recipes::read(&args.recipe)?;
    // Report a bad recipe before anything is pushed to the device.
    recipes::parse(&args.recipe, &texts)?;
    let texts = texts.iter().map(|text| OsString::from(format!("--recipe-text={text}")));
    let terminal = io::stderr().is_terminal().then(|| OsString::from("--host-has-terminal"));
    let ready = Ready::prepare(args.ready.as_deref(), args.recipe.iter().chain([&args.output]))?;
    let job = Job {
        on_ready: &|| ready.announce(),
        package: args.package.as_ref(),
        arguments: terminal.into_iter().chain(texts).chain(job.arguments).collect(),
        passes_stdin: !args.command.is_empty(),
        output: Some(&args.output),
        ..job
    };
    let trace = outputs.trace.file()?;
    let status = faultscope_remote::record(&job, &trace, || outputs.trace.finish())?;
    // If there is no trace, the device has already printed the error.
    if trace.metadata()?.len() > 0 {
        outputs.report(args.quiet)?;
    }
    Ok(status)
}

pub fn exit_code_of(error: &anyhow::Error) -> u8 {
    #[cfg(target_os = "linux")]
    if let Some(cannot_run) = error.downcast_ref::<faultscope_capture::CannotRun>() {
        return cannot_run.exit_code();
    }
    error.downcast_ref().map_or(OWN_FAILURE, Interrupted::exit_code)
}
