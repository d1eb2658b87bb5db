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

/// Fail if a trace is over its budget, or worse than a baseline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("limits").required(true).args(["budget", "baseline"])))]
pub struct Args {
    trace: PathBuf,
    /// A TOML file of limits; `faultscope budget` writes a first one
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// An earlier trace of the same work
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// How much worse than the baseline: N% for every default key, or KEY=N%, KEY=AMOUNT or KEY=off; repeatable
    #[arg(long, value_name = "[KEY=]ROOM", conflicts_with = "budget")]
    tolerance: Vec<baseline::Tolerance>,
    /// [default: by the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Shape>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// List the checks that pass too
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Shape {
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
    let extras = [(&args.junit, Shape::Junit), (&args.markdown, Shape::Markdown)].into_iter();
    let named = extras.filter_map(|(path, shape)| Some((Some(path.as_deref()?), shape)));
    let contents = [
        (Shape::Json, suffix::JSON),
        (Shape::Junit, suffix::XML),
        (Shape::Markdown, suffix::MARKDOWN),
        (Shape::Table, suffix::TABLE),
    ];
    let shape = suffix::choose(args.format, args.output.as_deref(), &contents);
    suffix::check(args.junit.as_deref(), suffix::XML);
    suffix::check(args.markdown.as_deref(), suffix::MARKDOWN);
    for (path, shape) in named.chain([(args.output.as_deref(), shape)]) {
        // A reader that left early must not turn a failure into a pass.
        write(path, shape, &verdict, args.all)
            .or_else(|error| if super::is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    }
    Ok(if verdict.passed { 0 } else { FAILED })
}

fn write(path: Option<&Path>, shape: Shape, judged: &Verdict, all: bool) -> Result<()> {
    let text = match shape {
        Shape::Table => verdict::table(judged, all),
        Shape::Json => serde_json::to_string_pretty(judged)? + "\n",
        Shape::Junit => verdict::junit(judged),
        Shape::Markdown => verdict::as_markdown(judged),
    };
    output::write_text(path, &text)
}
