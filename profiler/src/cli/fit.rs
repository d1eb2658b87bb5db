//! `faultscope fit`

use std::{
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    advice::fit::{self, Fit},
    analysis::Report,
    child_trace,
    output::{self, is_same_file},
    report,
    sweep::plan,
    terminal,
    units::{Bytes, SizeOrShare},
};

const EXAMPLES: &str = "Examples:
  faultscope fit ample.trace
  faultscope fit ample.trace --at 3G --at 80% --json fit.json
  sudo faultscope fit ample.trace --at 50% --at 80% --verify";

/// Say how much RAM a traced run needs, and what any smaller size would cost
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Of a run with ample memory
    trace: PathBuf,
    /// Predict at this size, or share of the model files; repeatable [default: 30% to 100% of what is needed]
    #[arg(long, value_name = "SIZE|N%")]
    at: Vec<SizeOrShare>,
    /// Also write the prediction as JSON; `-` is stdout, in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Run the trace's command at each size, and show the measurement beside the prediction
    #[arg(long)]
    verify: bool,
    /// Do not time the model's storage and add that to a trace that lacks it
    #[arg(long)]
    no_calibrate: bool,
    /// With --verify, options for each `faultscope trace`, as in '--probe decode=step --duration 1m'
    #[arg(long = "trace", value_name = "OPTIONS", requires = "verify", allow_hyphen_values = true)]
    trace_options: Option<String>,
    /// With --verify, run this in place of the trace's command
    #[arg(last = true, requires = "verify")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let names_trace = args.json.as_ref().is_some_and(|json| is_same_file(json, &args.trace));
    ensure!(!names_trace, "--json names the trace itself; choose another path");
    let mut report = super::report::load(&args.trace)?;
    let size_of = |size: &SizeOrShare| match size {
        SizeOrShare::Size(size) => Ok(size.0),
        share => report
            .model_bytes()
            .map(|bytes| share.of(bytes))
            .context("the models' size is not known; give --at a size"),
    };
    let sizes = args.at.iter().map(size_of).collect::<Result<Vec<_>>>()?;
    let predict = |report: &Report| {
        fit::predict(report, &sizes).with_context(|| format!("cannot fit {}", args.trace.display()))
    };
    let mut fit = predict(&report)?;
    let is_calibrated = report.calibration.as_ref().is_some_and(|it| it.under_limit);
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
        verify(&mut fit, &report, args)?;
    }
    if args.json.as_deref() != Some("-".as_ref()) {
        io::stdout().write_all(report::fit::table(&fit).as_bytes())?;
    }
    args.json.iter().try_for_each(|path| output::write_json(path, &fit))
}

#[cfg(target_os = "linux")]
fn calibrate(report: &mut Report, trace: &Path) -> Result<()> {
    use std::os::unix::fs::OpenOptionsExt;

    use crate::capture::paging::calibration::{calibrate_for, can_limit};

    // One that was made without a limit is worth replacing only by one with.
    if !can_limit() && report.calibration.is_some() {
        return Ok(());
    }
    let calibration = calibrate_for(report)?;
    report.calibration = Some(calibration.clone());
    let kept = output::as_invoker(|| {
        let file =
            std::fs::OpenOptions::new().append(true).custom_flags(libc::O_NOFOLLOW).open(trace)?;
        Ok(crate::trace::append_fact(file, crate::trace::Fact::Calibration(calibration))?)
    });
    terminal::say(match kept {
        Ok(()) => format!("timed the model's storage, and added that to {}", trace.display()),
        Err(error) => {
            format!("timed the model's storage, but cannot add that to the trace: {error}")
        }
    });
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn calibrate(_: &mut Report, _: &Path) -> Result<()> {
    anyhow::bail!("the model's storage is not this machine's")
}

fn verify(fit: &mut Fit, report: &Report, args: &Args) -> Result<()> {
    let (given, more) =
        (&args.command, plan::words(args.trace_options.as_deref().unwrap_or_default())?);
    let recorded = Vec::from_iter(report.command.iter().map(OsString::from));
    let can_repeat = report.attached_pid.is_none() && !recorded.is_empty();
    ensure!(
        !given.is_empty() || can_repeat,
        "the trace did not start its command; give one after --"
    );
    let needs_end = report.ended_on_request
        && given.is_empty()
        && !more.iter().any(|it| it.starts_with("--duration"));
    ensure!(!needs_end, "the trace's command did not end by itself; add --trace '--duration TIME'");
    let command = if given.is_empty() { &recorded } else { given };
    let words = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
    terminal::say(format_args!("running {}", words.join(" ")));
    let folder =
        output::as_invoker(|| Ok(tempfile::tempdir().or_else(|_| tempfile::tempdir_in("."))?))?;
    for point in fit.points.iter_mut().filter(|point| point.runs) {
        terminal::say(format_args!("at {}", Bytes(point.memory_bytes)));
        let options = [&more[..], &[format!("--memory-limit={}", point.memory_bytes)]].concat();
        let run = child_trace::trace(&options, command, &folder.path().join("verify.trace"))?;
        point.measured = Some(fit::measure(&run.report, &fit.phase));
    }
    Ok(())
}
