//! Mapped weights were copied to the heap, and stay resident beside their copy.

use faultscope_text::units::Bytes;

use super::{
    idle_weights::IdleWeights,
    remedies::{Remedy, with_setting},
    weights_copied,
};
use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let idle = IdleWeights::of(report).filter(|idle| idle.were_copied(report))?;
    let copied = weights_copied::bytes(report)?;
    let message = format!(
        "{} of the weights stays mapped and resident beside its copy, though the work does not use \
         it. The kernel can drop it, but it counts as the engine's until then.",
        Bytes(idle.bytes().min(copied)),
    );
    let advice =
        with_setting(report, "If you keep the copy, do without the mapping", Remedy::StopMapping);
    let finding = Finding::new("weights-held-twice", message, advice)
        .with("idle_resident_bytes", idle.bytes())
        .with("anonymous_growth_bytes", idle.heap_growth_bytes);
    Some(finding)
}
