//! Look-ups in a finished report, shared by the findings, the gates and the outputs.

use faultscope_engines::name;
use faultscope_phases::PhaseRole;

use super::{
    Access, Bound, File, Measures, Phase, Report, Request, Row, Step, TensorRow, TimeAccount,
    Weight,
};

impl Report {
    pub fn phase(&self, name: &str) -> Option<&Phase> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    pub fn working_phases(&self) -> impl DoubleEndedIterator<Item = &Phase> {
        self.phases.iter().filter(|phase| phase.role == PhaseRole::Working)
    }

    /// The phase in which the run ended.
    pub fn last_phase(&self) -> Option<&Phase> {
        self.phases.iter().max_by_key(|phase| phase.spans.last().map(|span| span.start_ns))
    }

    pub fn has_work(&self) -> bool {
        self.working_phases().next().is_some()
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

    /// Whether the target had run before the trace begins.
    pub fn began_late(&self) -> bool {
        self.attached_pid.is_some() || self.dropped_ns.is_some()
    }

    /// Whether it was imported from another tool's page-cache events.
    pub fn is_page_cache_capture(&self) -> bool {
        matches!(self.backend.as_str(), "perfetto" | "ftrace")
    }

    /// Whether models were watched, but the target did not access any of them.
    pub fn used_no_model(&self) -> bool {
        let is_unused = |file: &File| file.access.is_none();
        let counts = &self.total.row.measures.counts;
        !self.files.is_empty()
            && self.files.iter().all(is_unused)
            && counts.loaded_bytes.or(Weight::Faults.of(counts)) == Some(0)
    }

    /// The summed size of the model files, if each is known.
    pub fn model_bytes(&self) -> Option<u64> {
        let add = |sum: u64, file: &File| Some(sum.saturating_add(file.size_bytes?));
        self.files.iter().try_fold(0, add).filter(|&bytes| bytes > 0)
    }

    /// The bytes of the models that are known to have been copied to the heap.
    pub fn copied_bytes(&self) -> u64 {
        self.files.iter().filter_map(|file| file.copied_bytes).fold(0, u64::saturating_add)
    }

    /// The size of the models that lie in RAM for good, as files in `/dev/shm` do.
    pub fn bytes_in_ram_files(&self) -> u64 {
        self.files
            .iter()
            .filter(|file| file.is_in_ram())
            .filter_map(|file| file.size_bytes)
            .fold(0, u64::saturating_add)
    }

    /// The time from the launch to the first token.
    pub(super) fn first_token(&self) -> Result<u64, &'static str> {
        let of_request = |request: &Request| {
            Some(request.start_ns.saturating_add(request.time_to_first_token_ns?))
        };
        let by_phases = || {
            self.phase(name::PREFILL).and(self.phase(name::DECODE)).map(|decode| decode.start_ns)
        };
        let time_ns = self.requests.iter().filter_map(of_request).min().or_else(by_phases);
        let time_ns = time_ns.ok_or("no first token was seen")?;
        let has_idled = self.phases.iter().any(|phase| {
            phase.start_ns < time_ns
                && phase.row.time_account.idle_ns > 0
                && phase.name != name::PREFILL
        });
        let loads_on_request = self.requests.first().is_some_and(|first| first.load_ns > 0);
        if self.began_late() {
            Err("the trace does not begin with the launch")
        } else if has_idled || loads_on_request {
            Err("the engine waited for a request first; each of `requests` has its own")
        } else {
            Ok(time_ns)
        }
    }

    /// The time account of the working phases together, or of the whole run if it has none.
    pub fn work_account(&self) -> TimeAccount {
        self.working_rows().map(|row| &row.time_account).sum()
    }

    /// The rows of the working phases, or the total if there is none.
    pub fn working_rows(&self) -> impl Iterator<Item = &Row> {
        let total = (!self.has_work()).then_some(&self.total.row);
        self.working_phases().map(|phase| &phase.row).chain(total)
    }

    /// The phase that repeats its work: `decode` or `verify`, or else the one with the most steps.
    pub fn steady_phase(&self) -> Option<&Phase> {
        let stepping = self.phases.iter().filter(|phase| phase.row.steps > 0);
        self.phase(name::DECODE)
            .or(self.phase(name::VERIFY))
            .or(stepping.max_by_key(|phase| phase.row.steps))
    }

    /// The name and row that best represent inference: the steady phase, or else the working phase
    /// that uses the most weights, or else the total.
    pub fn main_row(&self) -> (&str, &Row) {
        let busiest = || self.working_phases().max_by_key(|phase| phase.row.weights_in_use);
        let phase = self.steady_phase().or_else(busiest);
        phase.map_or(("total", &self.total.row), |phase| (&phase.name, &phase.row))
    }
}

impl File {
    pub fn is_in_ram(&self) -> bool {
        matches!(self.filesystem.as_deref(), Some("tmpfs" | "ramfs" | "hugetlbfs"))
    }

    pub fn is_read(&self) -> bool {
        matches!(self.access, Some(Access::Read | Access::Direct))
    }
}

impl Phase {
    pub fn steps(&self) -> impl Iterator<Item = &Step> + Clone {
        self.spans.iter().flat_map(|span| &span.steps)
    }
}

impl Step {
    /// How many steps this row stands for.
    pub fn count(&self) -> u64 {
        self.merged_steps.unwrap_or(1)
    }
}

impl Row {
    pub fn heap_bytes(&self) -> Option<u64> {
        self.memory.map(|memory| memory.anonymous_bytes)
    }
}

impl Measures {
    pub fn working_set(&self) -> Option<(u64, Bound)> {
        Some((self.working_set_bytes?, self.working_set_method?.bound))
    }

    /// Whether the working set is only a lower bound.
    pub fn is_lower_bound(&self) -> bool {
        self.working_set_method.is_some_and(|method| method.bound == Bound::Lower)
    }
}

impl TensorRow {
    /// How many experts were used, and of how many. A touch also maps pages of the neighbouring
    /// experts, so one counts as used only if over half of its bytes are.
    pub fn experts_used(&self) -> Option<(usize, usize)> {
        let experts = self.experts_working_set_bytes.as_ref()?;
        let half = self.size_bytes / experts.len().max(1) as u64 / 2;
        Some((experts.iter().filter(|&&bytes| bytes > half).count(), experts.len()))
    }
}

/// The last part of a path on the device, whatever this machine's separator is.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
