//! Measures the model's storage for a trace that has no calibration, and appends the result to it.

use std::path::Path;

use anyhow::Result;
use faultscope_analysis::Report;

#[cfg(target_os = "linux")]
pub fn calibrate(report: &mut Report, trace: &Path) -> Result<()> {
    use std::os::unix::fs::OpenOptionsExt;

    use faultscope_host::output;
    use faultscope_pager::calibration::calibrate_for;
    use faultscope_sys::cgroup::MemoryLimit;
    use faultscope_text::terminal;

    // A calibration made without a memory limit is only worth replacing by one made with a limit.
    if !MemoryLimit::make_possible() && report.calibration.is_some() {
        return Ok(());
    }
    let calibration = calibrate_for(report)?;
    report.calibration = Some(calibration.clone());
    let appended = output::as_invoker(|| {
        let file =
            std::fs::OpenOptions::new().append(true).custom_flags(libc::O_NOFOLLOW).open(trace)?;
        Ok(faultscope_trace::append_fact(file, faultscope_trace::Fact::Calibration(calibration))?)
    });
    terminal::say(match appended {
        Ok(()) => format!("timed the model's storage, and added that to {}", trace.display()),
        Err(error) => {
            format!("timed the model's storage, but cannot add that to the trace: {error}")
        }
    });
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn calibrate(_: &mut Report, _: &Path) -> Result<()> {
    anyhow::bail!("the model's storage is not this machine's")
}
