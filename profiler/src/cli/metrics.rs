//! `faultscope metrics`

use std::{
    collections::HashSet,
    net::{SocketAddr, TcpListener},
};

use anyhow::{Context, Result};
use faultscope_host::options::LivePowerOptions;
use faultscope_text::terminal;

use crate::live::{Fleet, http, metrics};

const EXAMPLES: &str = "Examples:
  sudo faultscope metrics
  sudo faultscope metrics --pid \"$(pidof ollama)\" --listen 0.0.0.0:9464";

/// Serve live paging figures, like those of `top`, to Prometheus at /metrics
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Watch only this process and its children, and exit when it does [default: every process that
    /// uses a model, including those that start later]
    #[arg(long)]
    pid: Option<u32>,
    /// The IP address and port to listen on; anyone who can reach it can read the models' names
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9464")]
    listen: SocketAddr,
    #[command(flatten)]
    power: LivePowerOptions,
}

struct Exporter {
    fleet: Fleet,
    /// The current warnings, which have been printed already.
    printed: HashSet<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let fleet = Fleet::new(args.pid, args.power.each_second(), false)?;
    let listener = TcpListener::bind(args.listen).with_context(|| {
        format!("cannot listen on {} (choose another with --listen)", args.listen)
    })?;
    terminal::say(format_args!("serving http://{}/metrics", listener.local_addr()?));
    Ok(http::serve(listener, &mut Exporter { fleet, printed: HashSet::new() })?)
}

impl http::Site for Exporter {
    fn tick(&mut self) -> bool {
        self.fleet.update();
        let frame = self.fleet.frame();
        let of_processes = frame.processes.into_iter().flat_map(|process| process.warnings);
        let warnings = HashSet::from_iter(frame.warnings.into_iter().chain(of_processes));
        warnings
            .difference(&self.printed)
            .for_each(|warning| terminal::say(format_args!("warning: {warning}")));
        self.printed = warnings;
        !self.fleet.is_over()
    }

    fn page(&self) -> String {
        let processes = self.fleet.frame().processes.into_iter();
        metrics::page(
            self.fleet.totals(),
            processes.map(|process| (process.pid, process.finding.id)).collect(),
        )
    }
}
