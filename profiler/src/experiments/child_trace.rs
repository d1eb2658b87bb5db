//! Traces a command in another faultscope, for the commands that make several runs.

use std::{
    env,
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use crate::{
    analysis::{Report, analyse},
    files::output::as_invoker,
    report::{DEFAULT_TOP_TENSORS, Style, table},
    trace::Reader,
};

/// The statuses with which `trace` says that the command never ran.
const NOT_RUN: std::ops::RangeInclusive<i32> = 125..=127;

pub struct Run {
    pub report: Report,
    /// What the command printed: stdout, then stderr.
    pub printed: String,
}

/// A command that failed or was killed still has its run.
pub fn trace(
    options: &[impl AsRef<OsStr>],
    command: &[impl AsRef<OsStr>],
    trace: &Path,
) -> Result<Run> {
    // An earlier one must not pass for this run's.
    let _ = as_invoker(|| Ok(std::fs::remove_file(trace)?));
    let mut tracer = Command::new(env::current_exe()?);
    tracer.arg("trace").args(options).arg("-o").arg(trace).arg("--").args(command);
    let ran = tracer.stdin(Stdio::null()).output().context("cannot start faultscope")?;
    let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !trace.exists() && ran.status.code().is_none_or(|code| NOT_RUN.contains(&code)) {
        let said = |label| stderr.lines().find_map(|line| line.strip_prefix(label));
        let cause = said("faultscope: ").or_else(|| said("error: "));
        bail!(cause.map_or(format!("the trace ended with {}", ran.status), str::to_owned));
    }
    let report = analyse(&mut Reader::open(trace)?)?;
    let own = table::render(&report, &Style { width: None, top_tensors: DEFAULT_TOP_TENSORS });
    let stderr = stderr.strip_suffix(&own).unwrap_or(&stderr);
    Ok(Run { report, printed: format!("{stdout}\n{stderr}") })
}
