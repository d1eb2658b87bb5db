//! `faultscope top`
//!
//! The screen is drawn by one process and fed by another, which may be on a device.

#[cfg(target_os = "linux")]
mod feed;
mod terminal;

use std::{
    env,
    fs::File,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use faultscope_host::options::LivePowerOptions;
use faultscope_remote::{Job, Link};

const EXAMPLES: &str = "Examples:
  sudo faultscope top
  sudo faultscope top --pid \"$(pidof llama-server)\" --json --count 10
  faultscope top --ssh orin";

/// Watch the paging of every process that has a model, without stopping any
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("link").args(["adb", "ssh"])))]
pub struct Args {
    /// Only this process and its children; ends when it does
    #[arg(long)]
    pid: Option<u32>,
    /// Print a line of JSON each second instead
    #[arg(long)]
    json: bool,
    /// Stop after this many seconds
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    power: LivePowerOptions,
    /// Watch an Android device
    #[arg(long, value_name = "SERIAL", value_parser = NonEmptyStringValueParser::new())]
    adb: Option<Option<String>>,
    /// Watch another Linux machine
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    ssh: Option<String>,
    /// The faultscope to push [default: this one if it is static and fits, else faultscope-ARCH
    /// beside it]
    #[arg(long, value_name = "FILE", requires = "link")]
    device_binary: Option<PathBuf>,
    /// Print messages for the process that draws, and take its requests on stdin
    #[arg(long, hide = true)]
    feed: bool,
    /// This is the device; the file is not used
    #[arg(long, hide = true)]
    for_host: Option<PathBuf>,
}

/// Gives the exit status.
pub fn run(args: &Args) -> Result<u8> {
    if !args.json && !args.feed {
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        ensure!(has_terminal, "top needs a terminal; for a script, give --json");
        return terminal::run();
    }
    let link = args.adb.clone().map(Link::Adb).or(args.ssh.clone().map(Link::Ssh));
    match link.filter(|_| args.for_host.is_none()) {
        Some(link) => on_device(args, link),
        #[cfg(target_os = "linux")]
        None => feed::run(args).map(|()| 0),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("top")),
    }
}

fn on_device(args: &Args, link: Link) -> Result<u8> {
    let job = Job {
        link,
        subcommand: "top",
        on_ready: &|| Ok(()),
        device_binary: args.device_binary.as_deref(),
        package: None,
        arguments: env::args_os().skip(2).collect(),
        passes_stdin: args.feed,
        output: None,
    };
    faultscope_remote::record(&job, &File::create("/dev/null")?, || Ok(()))
}
