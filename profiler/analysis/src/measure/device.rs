//! Report-wide GPU figures and warnings: uploaded weights, device RAM and unawaited steps.

use faultscope_text::units::{Bytes, count};

use super::Report;

impl Report {
    /// The bytes of weights that were seen to go to a device.
    pub fn uploaded_bytes(&self) -> u64 {
        self.files.iter().filter_map(|file| file.device_bytes).fold(0, u64::saturating_add)
    }

    /// Whether a device is in use, but its driver's memory accounting could not be read.
    pub fn lacks_device_account(&self) -> bool {
        let is_in_use = self.may_compute_on_gpu || self.uploaded_bytes() > 0;
        is_in_use && self.total.row.memory.is_none_or(|memory| memory.device_bytes.is_none())
    }

    /// Most drivers charge their pages to no cgroup. Warns if the cgroup's usage shows that.
    pub fn device_outside_limit(&self) -> Option<String> {
        let (_, row) = self.main_row();
        let (limit, memory) = row.cgroup_memory.zip(row.memory)?;
        let charged = limit.total_bytes.saturating_sub(limit.available_bytes);
        let own = memory.anonymous_bytes.saturating_add(memory.shared_bytes);
        let device = memory.device_bytes.or(self.gpu_shares_ram.then(|| self.uploaded_bytes()))?;
        // Beside a much larger heap, the difference would be lost in the heap's own changes.
        (device > own / 10 && charged.saturating_sub(own) < device / 2).then(|| {
            format!(
                "the memory limit of {} does not hold the GPU's {}, so a device with that much RAM \
                 would be shorter of it than this run was",
                Bytes(limit.total_bytes),
                Bytes(device)
            )
        })
    }

    pub(super) fn unawaited_steps(&self) -> impl Iterator<Item = String> {
        self.working_phases().filter_map(|phase| {
            let steps = phase.steps().filter(|step| step.unawaited);
            let unawaited: u64 = steps.map(|step| step.count()).sum();
            (unawaited > 0).then(|| {
                format!(
                    "the engine did not wait for the device after {} of {}, so that work may have \
                     gone on for longer than is shown; tokens a second leaves it out",
                    count(unawaited, "step"),
                    phase.name
                )
            })
        })
    }
}
