//! `faultscope diff`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::report::load;
use crate::{
    gate::diff::Diff,
    output::{self, is_same_file},
    report::{self, DEFAULT_TOP_TENSORS, Weight},
};

/// Show two runs side by side, the largest change first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  faultscope diff before.trace after.trace\n  faultscope diff a.trace b.trace --weight bytes --format markdown"
)]
pub struct Args {
    a: PathBuf,
    b: PathBuf,
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Shape,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    Table,
    Json,
    Markdown,
}

pub fn run(args: &Args) -> Result<()> {
    let names_trace =
        args.output.iter().any(|it| is_same_file(it, &args.a) || is_same_file(it, &args.b));
    ensure!(!names_trace, "-o names a trace; choose another path");
    let diff = Diff::of([&load(&args.a)?, &load(&args.b)?], args.weight);
    let text = match args.format {
        Shape::Table => report::diff::table(&diff, args.top),
        Shape::Json => serde_json::to_string_pretty(&diff)? + "\n",
        Shape::Markdown => report::diff::markdown(&diff, args.top),
    };
    output::write_text(args.output.as_deref(), &text)
}
