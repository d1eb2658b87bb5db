//! `faultscope sweep`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::sweep::{Status, Summary};
use faultscope_experiments::sweep::{
    self,
    plan::{self, SweepPlan},
};
use faultscope_host::{options::parse_pair, output};
use faultscope_text::{input, terminal};

const EXAMPLES: &str = "Examples:
  sudo faultscope sweep --axis input=64,256 --axis output=16,64 --axis memory_limit=none,80% -- \\
      llama-completion -m model.gguf -p {input:words} -n {output} --ignore-eos -no-cnv
  sudo faultscope sweep examples/llama-bench.toml --axis model=a.gguf,b.gguf -o results

Run it again to go on after an interruption. A point that fails is recorded, and the rest still run.";

/// Trace a command over a grid of lengths, batch sizes, models, memory limits or power modes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A TOML file of the settings below, which options override
    plan: Option<PathBuf>,
    /// Values for {NAME} in the command; input, output, batch and memory_limit also tell the sweep; repeatable
    #[arg(long, value_name = "NAME=VALUE,…", value_parser = parse_pair)]
    axis: Vec<(String, String)>,
    /// Measured runs of each point [default: 3]
    #[arg(long, value_name = "N")]
    repeats: Option<u32>,
    /// Runs before those that are not counted [default: 1]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    /// Run this whenever an axis in it changes, as in 'nvpmodel -m {mode}'
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Take a figure from the first group of the last match in the command's output; repeatable
    #[arg(long, value_name = "NAME=REGEX", value_parser = parse_pair)]
    capture: Vec<(String, String)>,
    /// Options for each `faultscope trace`, as in '--cold --duration 5m'
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    trace: Option<String>,
    /// Run again the points that failed
    #[arg(long)]
    retry: bool,
    /// Where to keep the runs, and write sweep.csv, sweep.json and sweep.html
    #[arg(short, long, value_name = "FOLDER", default_value = "faultscope-sweep")]
    output: PathBuf,
    /// The command, with {NAME} for an axis's value and {NAME:words} for a prompt that long
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = &args.output;
    let summary = sweep::run(&plan_of(args)?, folder, args.retry, |so_far| save(so_far, folder))?;
    save(&summary, folder)?;
    output::write_text(None, &faultscope_report::sweep::table(&summary))?;
    let failed = summary.rows.iter().filter(|row| row.status != Status::Ok).count();
    ensure!(
        summary.rows.iter().any(|row| row.runs > 0),
        "no point worked; see {}, then add --retry",
        folder.join("sweep.csv").display()
    );
    if failed > 0 {
        terminal::say(format_args!(
            "{failed} of {} points failed; --retry runs them again",
            summary.rows.len()
        ));
    }
    Ok(())
}

fn plan_of(args: &Args) -> Result<SweepPlan> {
    let read = |path: &PathBuf| {
        input::text(path)
            .and_then(|text| SweepPlan::parse(&text))
            .with_context(|| format!("cannot use the plan {}", path.display()))
    };
    let mut plan = args.plan.as_ref().map(read).transpose()?.unwrap_or_default();
    plan.repairs.iter().for_each(|repair| {
        faultscope_text::terminal::say(format_args!("warning: the plan's {repair}"))
    });
    for (name, values) in &args.axis {
        let separator = if values.contains(';') { ';' } else { ',' };
        plan.set_axis(name, values.split(separator).map(|value| value.trim().to_owned()).collect());
    }
    args.capture.iter().for_each(|(name, pattern)| plan.set_capture(name, pattern.clone()));
    for (given, words) in [(&args.setup, &mut plan.work.setup), (&args.trace, &mut plan.work.trace)]
    {
        if let Some(line) = given {
            *words = plan::words(line)?;
        }
    }
    if !args.command.is_empty() {
        plan.work.command.clone_from(&args.command);
    }
    (plan.repeats, plan.warmup) = (args.repeats.or(plan.repeats), args.warmup.or(plan.warmup));
    Ok(plan)
}

fn save(summary: &Summary, folder: &Path) -> Result<()> {
    output::write_to(Some(&folder.join("sweep.csv")), |out| {
        faultscope_report::sweep::csv(summary, out)
    })?;
    output::write_json(&folder.join("sweep.json"), summary)?;
    output::write_text(Some(&folder.join("sweep.html")), &faultscope_report::html::sweep(summary)?)
}
