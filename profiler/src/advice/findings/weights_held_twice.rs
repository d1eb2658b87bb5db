//! Mapped weights were copied to the heap, and stay resident beside their copy.

use super::idle_weights::IdleWeights;
use crate::{
    analysis::{Finding, Report},
    units::Bytes,
};

pub fn find(report: &Report) -> Option<Finding> {
    let idle = IdleWeights::of(report).filter(|idle| idle.were_copied(report))?;
    let message = format!(
        "{} of the weights was used in load and stays resident, though no later phase needs that \
         much, and the heap grew by {}: the engine most likely keeps a repacked copy.",
        Bytes(idle.bytes()),
        Bytes(idle.heap_growth_bytes),
    );
    let advice = "Keep one of the two: --no-repack to compute from the mapping, or --no-mmap (in \
                  newer llama.cpp, --load-mode none) to keep only the copy.";
    let finding = Finding::new("weights-held-twice", message, advice)
        .with("idle_resident_bytes", idle.bytes())
        .with("anonymous_growth_bytes", idle.heap_growth_bytes);
    Some(finding)
}
