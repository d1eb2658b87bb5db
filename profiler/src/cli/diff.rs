//! `faultscope diff`

use std::path::PathBuf;

use anyhow::Result;
use faultscope_analysis::{Listing, Weight, advice::load, gate::diff::Diff};
use faultscope_host::output;
use faultscope_report::DEFAULT_TOP_TENSORS;
use faultscope_text::{suffix, write_json};

/// Compare two traces by phase and by tensor, with the largest change first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  faultscope diff before.trace after.trace\n  faultscope diff a.trace b.trace --weight bytes --format markdown"
)]
pub struct Args {
    /// The trace to compare against, such as the run before a change
    a: PathBuf,
    /// The trace to compare with it
    b: PathBuf,
    /// The output format [default: from the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which measure's change to sort by [default: stall, or bytes if stall was not measured]
    #[arg(long, value_enum, ignore_case = true)]
    weight: Option<Weight>,
    /// How many of the most changed tensors to list
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP_TENSORS)]
    top: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Markdown,
}

pub fn run(args: &Args) -> Result<()> {
    let path = args.output.as_deref();
    output::spare_inputs(path, [&args.a, &args.b])?;
    let diff =
        Diff::of([&load(&args.a, Listing::TOTALS)?, &load(&args.b, Listing::TOTALS)?], args.weight);
    let contents = [
        (Format::Json, suffix::JSON),
        (Format::Markdown, suffix::MARKDOWN),
        (Format::Table, suffix::TABLE),
    ];
    let text = match suffix::choose(args.format, path, &contents) {
        Format::Table => faultscope_report::diff::table(&diff, args.top),
        Format::Json => return output::write_to(path, |out| Ok(write_json(out, &diff)?)),
        Format::Markdown => faultscope_report::diff::markdown(&diff, args.top),
    };
    output::write_text(path, &text)
}
