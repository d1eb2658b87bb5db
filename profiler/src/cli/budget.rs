//! `faultscope budget`

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use faultscope_analysis::{
    Listing,
    advice::load,
    gate::{self, baseline, first_budget, origin},
};
use faultscope_host::output::{self, Kind};
use faultscope_text::{suffix, terminal};

/// Write a budget file for `check`, with limits taken from several traces of the same work
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  faultscope budget run-1.trace run-2.trace run-3.trace -o budget.toml"
)]
pub struct Args {
    /// Traces of the same work; give at least 3, so that the limits allow for noise
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Write the budget to this file instead of stdout; one that was edited by hand is not replaced
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Set each limit at least this far above the highest run [default: 10%, and 50% for minor
    /// faults]
    #[arg(long, value_name = "N%", value_parser = baseline::share)]
    margin: Option<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    output::spare_inputs(&args.output, &args.traces)?;
    args.output.iter().try_for_each(|path| output::try_out(path, Kind::Budget))?;
    suffix::check(args.output.as_deref(), suffix::TOML);
    let mut runs = Vec::new();
    for path in &args.traces {
        let run = load(path, Listing::SUMMARY)?;
        if let Some(defect) = gate::defects(&run).into_iter().find_map(|(_, defect)| defect) {
            bail!("{}: {defect}; leave it out", path.display());
        }
        let first = runs.first().unwrap_or(&run);
        ensure!(
            run.ended_on_request == first.ended_on_request,
            "of {} and {}, only one was interrupted; leave that one out",
            args.traces[0].display(),
            path.display()
        );
        origin::warnings("the first", &origin::of(first), &run).iter().for_each(terminal::say);
        runs.push(run);
    }
    if runs.len() < 3 {
        terminal::say("warning: fewer than 3 runs are too few to estimate the noise");
    }
    if gate::Measure::of_work(&runs[0]).is_none() {
        terminal::say(
            "warning: these runs have no fixed number of tokens or steps, so one that stops early \
             will pass; add a `min.` limit",
        );
    }
    if !first_budget::limits_speed(&runs) {
        terminal::say(
            "warning: the budget does not limit speed, since no phase has steps for half a second; \
             record more tokens",
        );
    }
    let budget = output::sealed(&(first_budget::write(&runs, args.margin)? + "\n"));
    output::write_as(Kind::Budget, args.output.as_deref(), |out| {
        Ok(out.write_all(budget.as_bytes())?)
    })
}
