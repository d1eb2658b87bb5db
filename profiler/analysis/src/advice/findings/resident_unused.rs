//! More is resident than any one phase needs.

use faultscope_text::units::Bytes;

use super::idle_weights::IdleWeights;
use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let idle = IdleWeights::of(report)
        .filter(|idle| !idle.were_copied(report) && !idle.may_be_copied(report))?;
    // Work that uses no weights at all has them somewhere unseen, or did not take place.
    if idle.used_bytes == 0 {
        return None;
    }
    let message = format!(
        "{} of weights is resident, but no phase uses more than the {} of {}.",
        Bytes(idle.resident_bytes),
        Bytes(idle.used_bytes),
        idle.phase.name,
    );
    let advice = format!(
        "Unmap each model, or madvise(MADV_DONTNEED) its part, when its phase ends, and do not \
         populate it before; that saves up to {}.",
        Bytes(idle.bytes())
    );
    let finding = Finding::new("resident-unused", message, advice)
        .with("resident_bytes", idle.resident_bytes)
        .with("working_set_bytes", idle.used_bytes);
    Some(finding)
}
