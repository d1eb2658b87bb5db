//! What several readers of a report ask of it.

use super::{File, Phase, Report, Row};

impl Report {
    pub fn phase(&self, name: &str) -> Option<&Phase> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    /// Each phase's name and row, then the total's.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &Row)> {
        let phases = self.phases.iter().map(|phase| (phase.name.as_str(), &phase.row));
        phases.chain([("total", &self.total.row)])
    }

    /// The exit code of a command that did not finish its work, and was not asked to stop.
    pub fn failure(&self) -> Option<i32> {
        self.exit_code.filter(|&code| {
            code != 0 && (!self.ended_on_request || self.killed_for_memory == Some(true))
        })
    }

    /// Whether models were watched, and the target went near none of them.
    pub fn used_no_model(&self) -> bool {
        let is_unused = |file: &File| file.access.is_none();
        !self.files.is_empty()
            && self.files.iter().all(is_unused)
            && self.total.row.measures.counts.loaded_bytes == Some(0)
    }

    /// Of all the model files.
    pub fn model_bytes(&self) -> Option<u64> {
        let add = |sum: u64, file: &File| Some(sum.saturating_add(file.size_bytes?));
        self.files.iter().try_fold(0, add).filter(|&bytes| bytes > 0)
    }

    /// The phase that repeats its work: `decode`, or else the one with the most steps.
    pub fn steady_phase(&self) -> Option<&Phase> {
        let stepping = self.phases.iter().filter(|phase| phase.row.steps > 0);
        self.phase("decode").or(stepping.max_by_key(|phase| phase.row.steps))
    }
}
