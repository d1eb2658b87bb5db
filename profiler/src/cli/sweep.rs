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

A point is one combination of axis values. One that fails is recorded, and the rest still run. \
Run the same command again to resume after an interruption.";

/// Trace a command at every combination of lengths, batch sizes, models, memory limits or power
/// modes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A TOML file with the command, axes and other settings; options override it
    plan: Option<PathBuf>,
    /// Values to try for {NAME} in the command; repeatable. `memory_limit` is applied to each run,
    /// and `input`, `output` and `batch` also give its token counts
    #[arg(long, value_name = "NAME=VALUE,…", value_parser = parse_pair)]
    axis: Vec<(String, String)>,
    /// How many measured runs to make at each point [default: 3]
    #[arg(long, value_name = "N")]
    repeats: Option<u32>,
    /// How many unmeasured runs to make first at each point [default: 1]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    /// A command that prepares the machine, run whenever an axis that it names changes, as in
    /// 'nvpmodel -m {mode}'
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Add the figure NAME, read from the command's output: the first group of REGEX's last match;
    /// repeatable
    #[arg(long, value_name = "NAME=REGEX", value_parser = parse_pair)]
    capture: Vec<(String, String)>,
    /// Options to pass to each `faultscope trace`, as in '--cold --duration 5m'
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    trace: Option<String>,
    /// When resuming, rerun the points that failed
    #[arg(long)]
    retry: bool,
    /// The folder for the results: sweep.csv, sweep.json, sweep.html and the record of each run
    #[arg(short, long, value_name = "FOLDER", default_value = "faultscope-sweep")]
    output: PathBuf,
    /// The command to trace; {NAME} becomes an axis's value, and {NAME:words} a prompt of that many
    /// words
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
    for repair in &plan.repairs {
        terminal::say(format_args!("warning: the plan's {repair}"));
    }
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
