//! `fit --verify`: runs the command at each size.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use super::{child_trace, sweep::plan};
use crate::{
    advice::fit::{self, Fit},
    analysis::Report,
    files::{output, terminal},
    units::Bytes,
};

/// Adds a measurement to each point that can run. The command is `given`, or else the report's.
pub fn verify(
    fit: &mut Fit,
    report: &Report,
    given: &[OsString],
    trace_options: &str,
) -> Result<()> {
    let more = plan::words(trace_options)?;
    let recorded = Vec::from_iter(report.command.iter().map(OsString::from));
    let can_repeat = report.attached_pid.is_none() && !recorded.is_empty();
    ensure!(
        !given.is_empty() || can_repeat,
        "the trace did not start its command; give one after --"
    );
    let needs_end = report.ended_on_request
        && given.is_empty()
        && !more.iter().any(|option| option.starts_with("--duration"));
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
        if run.report.killed_for_memory == Some(true) {
            fit.killed_at_bytes = Some(point.memory_bytes);
        }
        point.measured = Some(fit::measure(&run.report, &fit.phase));
    }
    Ok(())
}
