//! `faultscope diff`

use std::path::PathBuf;

use anyhow::Result;
use faultscope_analysis::{Listing, Weight, advice::load, gate::diff::Diff};
use faultscope_host::output;
use faultscope_report::DEFAULT_TOP_TENSORS;
use faultscope_text::suffix;

/// Show two runs side by side, the largest change first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  faultscope diff before.trace after.trace\n  faultscope diff a.trace b.trace --weight bytes --format markdown"
)]
pub struct Args {
    a: PathBuf,
    b: PathBuf,
    /// [default: by the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Shape>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The change that sets the order [default: stall, or bytes without it]
    #[arg(long, value_enum, ignore_case = true)]
    weight: Option<Weight>,
    /// How many tensors the table lists
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP_TENSORS)]
    top: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Shape {
    Table,
    Json,
    Markdown,
}

pub fn run(args: &Args) -> Result<()> {
    output::spare_inputs(&args.output, [&args.a, &args.b])?;
    let diff =
        Diff::of([&load(&args.a, Listing::TOTALS)?, &load(&args.b, Listing::TOTALS)?], args.weight);
    let contents = [
        (Shape::Json, suffix::JSON),
        (Shape::Markdown, suffix::MARKDOWN),
        (Shape::Table, suffix::TABLE),
    ];
    let text = match suffix::choose(args.format, args.output.as_deref(), &contents) {
        Shape::Table => faultscope_report::diff::table(&diff, args.top),
        Shape::Json => {
            return output::write_to(args.output.as_deref(), |out| {
                Ok(faultscope_text::write_json(out, &diff)?)
            });
        }
        Shape::Markdown => faultscope_report::diff::markdown(&diff, args.top),
    };
    output::write_text(args.output.as_deref(), &text)
}
