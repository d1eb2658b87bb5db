//! `fit --verify`: runs the command under each memory limit that `fit` made a prediction for.

use std::ffi::OsString;

use anyhow::Result;
use faultscope_analysis::advice::fit::{self, Fit};
use faultscope_host::output;
use faultscope_text::{terminal, units::Bytes};

use super::{child_trace, sweep::plan};

/// Adds a measurement to each point that is predicted to run. The command stored in the trace is
/// never used: its prompt is masked, and the trace may be untrusted.
pub fn verify(fit: &mut Fit, command: &[OsString], trace_options: &str) -> Result<()> {
    let more = plan::words(trace_options)?;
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
