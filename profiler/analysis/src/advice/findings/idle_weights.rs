//! Weights that stay mapped and resident, though inference does not use them.

use faultscope_engines::name;

use super::{MIB, weights_copied};
use crate::measure::{Bound, Phase, Report};

const MIN_BYTES: u64 = 16 * MIB;

pub struct IdleWeights<'a> {
    /// The working phase with the largest working set.
    pub phase: &'a Phase,
    pub used_bytes: u64,
    pub resident_bytes: u64,
    pub heap_growth_bytes: u64,
}

impl<'a> IdleWeights<'a> {
    /// `None` unless a third of the resident weights is surplus to every phase's working set.
    pub fn of(report: &'a Report) -> Option<Self> {
        let phase =
            report.working_phases().max_by_key(|phase| phase.row.measures.working_set_bytes)?;
        let measures = &phase.row.measures;
        let used_bytes = measures.working_set_bytes?;
        // Part of the use is unknown, or is of a device's copy or of a packed file.
        let is_elsewhere = report.gpu_device.is_some()
            || !report.written_files.is_empty()
            || report.uploaded_bytes() > 0;
        if is_elsewhere || measures.working_set_method?.bound == Bound::Lower {
            return None;
        }
        // Mapped memory may be a library, and cached weights may be unmapped, so take the lesser.
        let in_tables = report.working_phases().map(|phase| phase.row.mapped_bytes).max()?;
        let is_emptied = report.total.row.working_set_resolution_bytes.is_some();
        let mapped_bytes = if is_emptied && in_tables > 0 {
            report.total.row.memory?.file_bytes
        } else {
            in_tables
        };
        let resident_bytes = report
            .working_phases()
            .filter_map(|phase| phase.row.cached_bytes)
            .max()?
            .min(mapped_bytes);
        let heap = |phase: &Phase| phase.row.heap_bytes();
        let before = report.phase(name::STARTUP).and_then(heap).unwrap_or(0);
        let heap_growth_bytes =
            report.working_phases().filter_map(heap).max()?.saturating_sub(before);
        let idle = Self { phase, used_bytes, resident_bytes, heap_growth_bytes };
        (idle.bytes() >= MIN_BYTES.max(resident_bytes / 3)).then_some(idle)
    }

    pub fn bytes(&self) -> u64 {
        self.resident_bytes.saturating_sub(self.used_bytes)
    }

    /// Whether copies account for most of them.
    pub fn were_copied(&self, report: &Report) -> bool {
        weights_copied::bytes(report).is_some_and(|copied| copied >= self.bytes() / 2)
    }

    /// Whether a copy that the trace could not see would explain them.
    pub fn may_be_copied(&self, report: &Report) -> bool {
        report.files.iter().any(|file| file.copied_bytes.is_none())
            && self.heap_growth_bytes >= self.bytes() / 4 * 3
    }
}
