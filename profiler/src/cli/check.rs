//! `faultscope check`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use faultscope_analysis::{
    Listing,
    advice::load,
    gate::{Verdict, baseline, budget},
};
use faultscope_host::output::{self, is_same_file};
use faultscope_report::verdict;
use faultscope_text::{input, suffix};

const FAILED: u8 = 1;
const EXAMPLES: &str = "Examples:
  faultscope check run.trace --budget budget.toml --junit faultscope.xml
  faultscope check run.trace --baseline main.trace --tolerance 20% --tolerance stall_ns=50%

The exit status is 0 if the gate passes, 1 if it fails, and 2 for bad input.";

/// Fail a CI job if a trace exceeds a budget, or is worse than a baseline trace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("limits").required(true).args(["budget", "baseline"])))]
pub struct Args {
    /// The trace to check
    trace: PathBuf,
    /// Check against the limits in this TOML file; `faultscope budget` generates one
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Check against an earlier trace of the same work
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// How much worse than the baseline a figure may be: N% for all the default keys, or KEY=N%,
    /// KEY=AMOUNT or KEY=off for one; repeatable
    #[arg(long, value_name = "[KEY=]ROOM", conflicts_with = "budget")]
    tolerance: Vec<baseline::Tolerance>,
    /// The output format [default: from the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the result as JUnit XML to this file, for a CI server's test report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the result as Markdown to this file, for a job summary or a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// List every check, not only those that fail
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Junit,
    Markdown,
}

pub fn run(args: &Args) -> Result<u8> {
    let inputs = [Some(&args.trace), args.budget.as_ref(), args.baseline.as_ref()];
    let outputs = [&args.output, &args.junit, &args.markdown];
    output::spare_inputs(outputs.into_iter().flatten(), inputs.into_iter().flatten())?;
    ensure!(
        !args.baseline.iter().any(|baseline| is_same_file(baseline, &args.trace)),
        "the baseline is the trace itself; record the new run under another name"
    );
    let report = load(&args.trace, Listing::SUMMARY)?;
    let gate = match (&args.budget, &args.baseline) {
        (Some(path), _) => input::text(path)
            .and_then(|text| budget::parse(&text))
            .with_context(|| format!("cannot use the budget {}", path.display()))?,
        (_, path) => baseline::gate(
            &load(path.as_ref().context("give --budget or --baseline")?, Listing::SUMMARY)?,
            &report,
            &args.tolerance,
        ),
    };
    let verdict = gate.judge(&report);
    let extras = [(&args.junit, Format::Junit), (&args.markdown, Format::Markdown)].into_iter();
    let named = extras.filter_map(|(path, format)| Some((Some(path.as_deref()?), format)));
    let contents = [
        (Format::Json, suffix::JSON),
        (Format::Junit, suffix::XML),
        (Format::Markdown, suffix::MARKDOWN),
        (Format::Table, suffix::TABLE),
    ];
    let format = suffix::choose(args.format, args.output.as_deref(), &contents);
    suffix::check(args.junit.as_deref(), suffix::XML);
    suffix::check(args.markdown.as_deref(), suffix::MARKDOWN);
    for (path, format) in named.chain([(args.output.as_deref(), format)]) {
        // A broken pipe exits with 0 elsewhere, which here would turn a failed gate into a pass.
        write(path, format, &verdict, args.all)
            .or_else(|error| if super::is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    }
    Ok(if verdict.passed { 0 } else { FAILED })
}

fn write(path: Option<&Path>, format: Format, judged: &Verdict, all: bool) -> Result<()> {
    let text = match format {
        Format::Table => verdict::table(judged, all),
        Format::Json => serde_json::to_string_pretty(judged)? + "\n",
        Format::Junit => verdict::junit(judged),
        Format::Markdown => verdict::as_markdown(judged),
    };
    output::write_text(path, &text)
}
