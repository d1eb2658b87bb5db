//! Weights that stay mapped and resident while the work goes on without them.

use super::MIB;
use crate::{
    analysis::{Bound, Phase, Report},
    phases::name,
};

const LEAST_BYTES: u64 = 16 * MIB;

pub struct IdleWeights<'a> {
    /// The working phase that uses most.
    pub phase: &'a Phase,
    pub used_bytes: u64,
    pub resident_bytes: u64,
    pub heap_growth_bytes: u64,
}

impl<'a> IdleWeights<'a> {
    /// `None` unless a third of what is resident is more than any one phase needs.
    pub fn of(report: &'a Report) -> Option<Self> {
        let phase =
            report.working_phases().max_by_key(|phase| phase.row.measures.working_set_bytes)?;
        let measures = &phase.row.measures;
        let used_bytes = measures.working_set_bytes?;
        // Part of the use is unknown, or none of it is the mapping's.
        if report.gpu_device.is_some() || measures.working_set_method?.bound == Bound::Lower {
            return None;
        }
        let mapped_bytes = report.total.row.memory?.file_bytes;
        let resident_bytes = report
            .working_phases()
            .filter_map(|phase| phase.row.cached_bytes)
            .max()?
            .min(mapped_bytes);
        let heap = |phase: &Phase| phase.row.memory.map(|memory| memory.anonymous_bytes);
        let before = report.phase(name::STARTUP).and_then(heap).unwrap_or(0);
        let heap_growth_bytes =
            report.working_phases().filter_map(heap).max()?.saturating_sub(before);
        let idle = Self { phase, used_bytes, resident_bytes, heap_growth_bytes };
        (idle.bytes() >= LEAST_BYTES.max(resident_bytes / 3)).then_some(idle)
    }

    pub fn bytes(&self) -> u64 {
        self.resident_bytes.saturating_sub(self.used_bytes)
    }

    /// Whether loading went through them, and the heap grew by about as much.
    pub fn were_copied(&self, report: &Report) -> bool {
        let in_load = report.phase(name::LOAD).and_then(|load| load.row.measures.working_set_bytes);
        let most = self.bytes() / 4 * 3;
        in_load >= Some(most) && self.heap_growth_bytes >= most
    }
}
