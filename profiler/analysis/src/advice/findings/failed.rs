//! The command failed, and no other finding says why.

use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let code = report.failure()?;
    let place = report
        .last_phase()
        .filter(|_| report.phases.len() > 1)
        .map_or(String::new(), |phase| format!(" in {}", phase.name));
    let message = format!(
        "The command failed with status {code}{place}, for a reason that the trace does not show."
    );
    Some(Finding::new("inconclusive", message, "Read its own messages."))
}
