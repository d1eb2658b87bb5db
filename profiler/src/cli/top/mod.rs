//! `faultscope top`
//!
//! One process draws the screen. Another, the feed, collects the data and may be on a device.

#[cfg(target_os = "linux")]
mod feed;
mod terminal;

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use faultscope_host::options::LivePowerOptions;
use faultscope_remote::Job;

use super::device::{self, DeviceArgs};

const EXAMPLES: &str = "Examples:
  sudo faultscope top
  sudo faultscope top --pid \"$(pidof llama-server)\" --json --count 10
  faultscope top --ssh orin";

/// Show live paging figures for every process that uses a model, without stopping any
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Watch only this process and its children, and exit when it does
    #[arg(long)]
    pid: Option<u32>,
    /// Print a line of JSON each second instead of drawing the screen
    #[arg(long)]
    json: bool,
    /// Exit after N updates, which come once a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    power: LivePowerOptions,
    #[command(flatten)]
    device: DeviceArgs,
    /// Act as the feed: print messages for the process that draws, and read its requests from stdin
    #[arg(long, hide = true)]
    feed: bool,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    if !args.json && !args.feed {
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        ensure!(has_terminal, "top needs a terminal; for a script, give --json");
        return terminal::run();
    }
    match args.device.job("top") {
        Some(job) => device::run(&Job { passes_stdin: args.feed, ..job }),
        #[cfg(target_os = "linux")]
        None => feed::run(args).map(|()| 0),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("top")),
    }
}
