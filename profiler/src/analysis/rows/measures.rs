//! The measures that a phase, a file and a tensor all have.

use super::Rows;
use crate::analysis::{
    Counts, Measures, Unmeasured, scan,
    tally::{Sums, Tally},
    working_set::Estimate,
};

const NO_MODEL: &str = "no model file was found";
const NOTHING_LOADED: &str = "nothing was loaded";

/// The part of the models that a row is about.
pub struct Subject<'a> {
    pub tally: &'a Tally,
    pub size_bytes: u64,
    pub distinct_loaded_bytes: u64,
    pub working_set: Result<Estimate, &'a str>,
    pub unused_loaded_bytes: Option<u64>,
}

impl Rows<'_> {
    pub(super) fn measures(&self, subject: &Subject) -> Measures {
        let Subject { tally, working_set, .. } = *subject;
        let loaded = tally.sums.loaded;
        let scans = scan::scans(tally, subject.distinct_loaded_bytes);
        let bytes_in_use = working_set.map_or(subject.size_bytes, |used| used.bytes);
        let pattern = scan::pattern(loaded, bytes_in_use, scans.as_ref());
        let share = scans.as_ref().map(|_| tally.forward_bytes as f64 / loaded as f64);
        let latency = tally.major_latency.summary().ok_or("there was no major fault");

        let mut unmeasured = Unmeasured::default();
        let reasons = &mut unmeasured;
        let working_set = self.note(reasons, "working_set_bytes", working_set);
        Measures {
            working_set_bytes: working_set.map(|used| used.bytes),
            working_set_method: working_set.map(|used| used.method),
            unused_loaded_bytes: subject.unused_loaded_bytes.filter(|_| {
                !self.outline.models.is_empty() && self.recorded("loaded_bytes").is_ok()
            }),
            counts: self.counts(&tally.sums, reasons),
            major_latency_ns: self.note(reasons, "major_latency_ns", latency),
            sequential_share: self.note(reasons, "sequential_share", share.ok_or(NOTHING_LOADED)),
            pattern: self.note(reasons, "pattern", Ok(pattern)),
            scans: self.note(reasons, "scans", scans.ok_or(NOTHING_LOADED)),
            energy_joules: reasons
                .note("energy_joules", Err("energy is measured for phases, not for their parts")),
            unmeasured,
        }
    }

    pub(super) fn counts(&self, sums: &Sums, unmeasured: &mut Unmeasured) -> Counts {
        let mut note = |key, value| self.note(unmeasured, key, Ok(value));
        Counts {
            loaded_bytes: note("loaded_bytes", sums.loaded),
            reloaded_bytes: note("reloaded_bytes", sums.reloaded),
            evicted_bytes: note("evicted_bytes", sums.evicted),
            major_faults: note("major_faults", sums.major),
            minor_faults: note("minor_faults", sums.minor),
            blocked_minor_faults: note("blocked_minor_faults", sums.blocked_minor),
            stall_ns: note("stall_ns", sums.stall_ns),
        }
    }

    /// Gives a measure of the models, unless this capture could not take it.
    pub(super) fn note<T>(
        &self,
        unmeasured: &mut Unmeasured,
        key: &'static str,
        value: Result<T, &str>,
    ) -> Option<T> {
        let possible =
            if self.outline.models.is_empty() { Err(NO_MODEL) } else { self.recorded(key) };
        unmeasured.note(key, possible.and(value))
    }

    pub(super) fn recorded(&self, key: &str) -> Result<(), &str> {
        self.outline.unmeasured.get(key).map_or(Ok(()), |reason| Err(reason))
    }
}
