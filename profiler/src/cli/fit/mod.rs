//! `faultscope fit`

mod calibrate;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use calibrate::calibrate;
use faultscope_analysis::{
    Listing, Report,
    advice::{fit, load},
};
use faultscope_experiments::verify::verify;
use faultscope_host::output;
use faultscope_text::{
    suffix,
    units::{Bytes, MIN_MEMORY, SizeOrShare},
};

const EXAMPLES: &str = "Examples:
  faultscope fit ample.trace
  faultscope fit ample.trace --context 8192 --at 2G
  faultscope fit ample.trace --at 3G --at 80% --json fit.json
  sudo faultscope fit ample.trace --at 50% --at 80% --verify -- llama-completion -m model.gguf -p Hello -n 16 -no-cnv";

/// Predict how much RAM a traced run needs, and how slow it would be with less
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The trace of a run that had enough memory for the whole model
    trace: PathBuf,
    /// Predict for this much RAM: a size, or a percentage of the model files' size; repeatable
    /// [default: 30% to 100% of the RAM needed]
    #[arg(long, value_name = "SIZE|N%")]
    at: Vec<SizeOrShare>,
    /// Predict for a context of this many tokens [default: the traced run's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    context: Option<u32>,
    /// Also write the prediction as JSON to this file; `-` is stdout, instead of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Test the prediction: run COMMAND under each memory limit, and show the measurement beside it
    #[arg(long)]
    verify: bool,
    /// Do not measure the storage's read speed; by default that is done, and added to the trace, if
    /// the trace lacks it
    #[arg(long)]
    no_calibrate: bool,
    /// With --verify, options to pass to each `faultscope trace`, as in '--probe decode=step
    /// --duration 1m'
    #[arg(long = "trace", value_name = "OPTIONS", requires = "verify", allow_hyphen_values = true)]
    trace_options: Option<String>,
    /// With --verify, the command to run, which should be the one that was traced
    #[arg(last = true, requires = "verify")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.verify || !args.command.is_empty(),
        "--verify never runs the command stored in a trace; give it after --, as in --verify -- ./engine model.gguf"
    );
    output::spare_inputs(&args.json, [&args.trace])?;
    args.json.iter().try_for_each(|path| output::try_out(path, output::Kind::Report))?;
    let mut report = load(&args.trace, Listing::TOTALS)?;
    let size_of = |size: &SizeOrShare| match size {
        SizeOrShare::Size(size) => Ok(size.0),
        share => report
            .model_bytes()
            .map(|bytes| share.of(bytes))
            .context("the models' size is not known; give --at a size"),
    };
    let sizes = args.at.iter().map(size_of).collect::<Result<Vec<_>>>()?;
    suffix::check(args.json.as_deref(), suffix::JSON);
    if let Some(&size) = sizes.iter().find(|&&size| size < MIN_MEMORY.0) {
        bail!(
            "--at comes to {}, too little for any program to start; give at least {MIN_MEMORY}, as in 512M or 80%",
            Bytes(size)
        );
    }
    let predict = |report: &Report| {
        fit::predict(report, &sizes, args.context.map(u64::from))
            .with_context(|| format!("cannot fit {}", args.trace.display()))
    };
    let mut fit = predict(&report)?;
    let is_calibrated = report.calibration.as_ref().is_some_and(|storage| storage.under_limit);
    if !is_calibrated && !args.no_calibrate && fit.weights_in_use_bytes > 0 {
        let calibrated = calibrate(&mut report, &args.trace);
        fit = predict(&report)?;
        fit.warnings.extend(calibrated.err().filter(|_| fit.calibration.is_none()).map(|error| {
            format!(
                "no speeds are predicted: {error:#}; record on the device with `trace --calibrate`"
            )
        }));
    }
    if args.verify {
        let trace_options = args.trace_options.as_deref().unwrap_or_default();
        verify(&mut fit, &args.command, trace_options)?;
    }
    if args.json.as_deref() != Some("-".as_ref()) {
        io::stdout().write_all(faultscope_report::fit::table(&fit).as_bytes())?;
    }
    args.json.iter().try_for_each(|path| output::write_json(path, &fit))
}
