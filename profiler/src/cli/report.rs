//! `faultscope report`

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    analysis::{Report, analyse},
    output::{Output, is_same_file},
    report::{self, DEFAULT_TOP_TENSORS, Format, Style},
    terminal,
    trace::Reader,
};

/// Print the report of a recorded trace, on any machine and without the model
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope report faultscope.trace\n  \
                        faultscope report faultscope.trace --format json -o run.json")]
pub struct Args {
    trace: PathBuf,
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many of the costliest tensors the table lists
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP_TENSORS)]
    top: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let report = load(&args.trace)?;
    let mut style = Style { width: None, top_tensors: args.top };
    let Some(path) = &args.output else {
        style.width = terminal::width(io::stdout());
        return Ok(report::write(&report, args.format, &style, io::stdout().lock())?);
    };
    ensure!(!is_same_file(path, &args.trace), "-o names the trace itself; choose another path");
    Output::create(path)?.write(|file| report::write(&report, args.format, &style, file))
}

pub fn load(trace: &Path) -> Result<Report> {
    let report = Reader::open(trace).and_then(|mut reader| analyse(&mut reader));
    report.with_context(|| format!("cannot read {}", trace.display()))
}
