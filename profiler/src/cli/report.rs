//! `faultscope report`

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::{
    Weight,
    advice::{assess, cannot_read},
};
use faultscope_host::output;
use faultscope_report::{Choice, DEFAULT_TOP_TENSORS, Format, Grouping, Part, Style};
use faultscope_text::{suffix, terminal};
use faultscope_trace::Reader;

const EXAMPLES: &str = "Examples:
  faultscope report faultscope.trace
  faultscope report faultscope.trace -o report.html
  faultscope report faultscope.trace --format flamegraph --weight bytes -o loads.svg";

/// Print or export the report of a recorded trace, on any machine and without the model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    trace: PathBuf,
    /// [default: by the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many of the costliest tensors the table lists
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP_TENSORS)]
    top: usize,
    /// What a flamegraph's widths stand for [default: stall, or bytes in a trace without it]
    #[arg(long, value_enum, ignore_case = true)]
    weight: Option<Weight>,
    /// What a flamegraph's levels are
    #[arg(long, value_enum, ignore_case = true, default_value = "tensor")]
    by: Grouping,
    /// Also set the faults that were seen against the kernel's own count
    #[arg(short, long)]
    verbose: bool,
    /// Leave these out of an export
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', value_name = "PARTS")]
    omit: Vec<Part>,
}

pub fn run(args: &Args) -> Result<()> {
    let path = args.output.as_deref();
    let format = suffix::choose(args.format, path, &Format::CONTENTS);
    let name = path.and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
    if args.format.is_none() && format == Format::Json && name.to_lowercase().contains("flame") {
        terminal::say(format_args!(
            "warning: {name} will hold the whole report; for a flamegraph's tree, give --format d3"
        ));
    }
    output::spare_inputs(path, [&args.trace])?;
    let is_shown = path.is_none() && io::stdout().is_terminal();
    ensure!(
        !is_shown || format != Format::Perfetto,
        "a Perfetto trace is not text; give -o run.pftrace"
    );
    let style = Style {
        width: terminal::width(io::stdout()).filter(|_| is_shown),
        top_tensors: args.top,
        is_verbose: args.verbose,
    };
    let choice = Choice {
        format,
        style,
        weight: args.weight,
        grouping: args.by,
        omitted: args.omit.clone(),
    };
    let mut trace = Reader::open(&args.trace).with_context(|| cannot_read(&args.trace))?;
    let mut report =
        assess(&mut trace, choice.listing()).with_context(|| cannot_read(&args.trace))?;
    // These formats have no place of their own for a warning.
    if matches!(
        format,
        Format::Folded | Format::Flamegraph | Format::D3 | Format::Speedscope | Format::Perfetto
    ) {
        report
            .all_warnings()
            .iter()
            .for_each(|warning| terminal::say(format_args!("warning: {warning}")));
    }
    output::write_to(path, |out| faultscope_report::write(&mut report, &mut trace, &choice, out))
}
