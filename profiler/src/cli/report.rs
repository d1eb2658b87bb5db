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

/// Print or export the report of a recorded trace; works on any machine, without the model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A trace file written by `faultscope trace` or `faultscope import`
    trace: PathBuf,
    /// The output format [default: from the suffix of -o, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many of the costliest tensors the table lists
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP_TENSORS)]
    top: usize,
    /// Which measure sets the width of a flamegraph's frames [default: stall; bytes if stall was
    /// not measured; cpu if there was no stall]
    #[arg(long, value_enum, ignore_case = true)]
    weight: Option<Weight>,
    /// Group a flamegraph by file, layer and tensor, or by call stack (which needs `trace
    /// --stacks`)
    #[arg(long, value_enum, ignore_case = true, default_value = "tensor")]
    by: Grouping,
    /// Also compare the number of faults recorded with the kernel's own count
    #[arg(short, long)]
    verbose: bool,
    /// Parts to leave out of an export, separated by commas, to make it smaller or hide the command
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
    let to_terminal = path.is_none() && io::stdout().is_terminal();
    ensure!(
        !to_terminal || format != Format::Perfetto,
        "a Perfetto trace is not text; give -o run.pftrace"
    );
    let style = Style {
        width: terminal::width(io::stdout()).filter(|_| to_terminal),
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
    // These formats cannot hold warnings, so the warnings go to stderr.
    if matches!(
        format,
        Format::Folded | Format::Flamegraph | Format::D3 | Format::Speedscope | Format::Perfetto
    ) {
        for warning in report.all_warnings() {
            terminal::say(format_args!("warning: {warning}"));
        }
    }
    output::write_to(path, |out| faultscope_report::write(&mut report, &mut trace, &choice, out))
}
