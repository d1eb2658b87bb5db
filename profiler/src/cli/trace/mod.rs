//! `faultscope trace`

mod args;
#[cfg(target_os = "linux")]
mod local;
mod outputs;
#[cfg(target_os = "linux")]
mod pin;

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal},
};

use anyhow::Result;

pub use self::args::Args;
use faultscope_remote::{Interrupted, Job, Link};
use faultscope_text::suffix;

use self::outputs::{Outputs, Ready};
use super::recipes;

/// As `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;

/// Gives the exit status.
pub fn run(args: Args) -> Result<u8> {
    if args.for_host.is_none() {
        suffix::check(Some(&args.output), suffix::TRACE);
        suffix::check(args.json.as_deref().filter(|&json| json != args.output), suffix::JSON);
    }
    match args.link() {
        Some(link) => on_device(&args, link),
        #[cfg(target_os = "linux")]
        None => local::run(args),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("trace")),
    }
}

fn on_device(args: &Args, link: Link) -> Result<u8> {
    let outputs = Outputs::create(&args.output, args.json.as_deref(), &args.recipe)?;
    let texts = recipes::read(&args.recipe)?;
    // A mistake is shown before anything is pushed.
    recipes::parse(&args.recipe, &texts)?;
    let texts = texts.iter().map(|text| OsString::from(format!("--recipe-text={text}")));
    // The device parses the same words, so it gets every option, and ignores those of the host.
    let terminal = io::stderr().is_terminal().then(|| OsString::from("--host-has-terminal"));
    let ready = Ready::expect(args.ready.as_deref(), args.recipe.iter().chain([&args.output]))?;
    let job = Job {
        link,
        subcommand: "trace",
        on_ready: &|| ready.announce(),
        device_binary: args.device_binary.as_deref(),
        package: args.package.as_ref(),
        arguments: terminal.into_iter().chain(texts).chain(env::args_os().skip(2)).collect(),
        passes_stdin: !args.attaches(),
        output: Some(&args.output),
    };
    let trace = outputs.trace.file()?;
    let status = faultscope_remote::record(&job, &trace, || outputs.trace.finish())?;
    // Without a trace, the device has said why.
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
