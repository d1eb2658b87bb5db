//! Runs `faultscope trace` as a child process, for the commands that make several runs.

use std::{
    env,
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, bail};
use faultscope_analysis::{Listing, Report, advice::assess};
use faultscope_host::{
    output::{Kind, as_invoker, try_out},
    status,
};
use faultscope_trace::Reader;

/// The exit statuses of `trace` that mean that the command never ran.
const NOT_RUN: std::ops::RangeInclusive<i32> = 125..=127;

pub struct TracedRun {
    pub report: Report,
    pub stdout: String,
    pub stderr: String,
    /// The tracer's own error after it had started the trace, such as a full disk.
    pub tracer_error: Option<String>,
}

impl TracedRun {
    /// What the command printed: stdout, then stderr.
    pub fn printed(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }
}

/// Succeeds even if the command failed or was killed, as long as it left a trace.
pub fn trace(
    options: &[impl AsRef<OsStr>],
    command: &[impl AsRef<OsStr>],
    trace: &Path,
) -> Result<TracedRun> {
    try_out(trace, Kind::Trace)?;
    // A stale trace must not be mistaken for this run's.
    let _ = as_invoker(|| Ok(std::fs::remove_file(trace)?));
    let mut tracer = Command::new(env::current_exe()?);
    tracer.args(["trace", "--quiet"]).args(options).arg("-o").arg(trace).arg("--").args(command);
    tracer.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (tracer, statuses) = status::spawn(tracer).context("cannot start faultscope")?;
    // The three pipes are read together, so that none of them can fill.
    let failure = thread::spawn(|| statuses.failure());
    let ran = tracer.wait_with_output()?;
    let tracer_error = failure.join().unwrap_or_default();
    let [stdout, stderr] =
        [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    if !trace.exists() && ran.status.code().is_none_or(|code| NOT_RUN.contains(&code)) {
        // A tracer on another device has no status channel, so quote its stderr instead.
        let ended = || quoting(format!("the trace ended with {}", ran.status), &stderr);
        bail!(tracer_error.unwrap_or_else(ended));
    }
    let report = assess(&mut Reader::open(trace)?, Listing::FULL)?;
    Ok(TracedRun { report, stdout, stderr, tracer_error })
}

/// Appends the last line of `stderr` to `message`, since that is usually the error.
pub fn quoting(message: String, stderr: &str) -> String {
    match stderr.trim_end().lines().last() {
        Some(line) => format!("{message} ({line})"),
        None => message,
    }
}
