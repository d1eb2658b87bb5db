//! The measures that a phase, a file and a tensor all have.

use super::Rows;
use crate::measure::{
    Counts, Measures, Metric, Pattern, Unmeasured, scan,
    tally::{Sums, Tally},
    touch_order,
    working_set::Estimate,
};

const NO_MODEL: &str = "no model file was found";
const LOADED_UNSEEN: &str = "a model was loaded by calls that are not timed, such as io_uring's or sendfile, or by another process";
const CALLS_UNSEEN: &str = "a model was loaded by calls at which the target was not stopped";
/// A blocking fault loads at most this much, including its readahead.
const MAX_BYTES_PER_WAIT: u64 = 8 << 20;
const FEW_TOUCHES: &str = "too little was touched through a mapping to show an order";
const NOTHING_LOADED: &str = "nothing was loaded";

/// The part of the models that a row is about.
pub struct Subject<'a> {
    pub tally: &'a Tally,
    pub size_bytes: u64,
    pub distinct_loaded_bytes: u64,
    pub working_set: Result<Estimate, &'a str>,
    pub unused_loaded_bytes: Option<u64>,
    /// The runs of first touches, where they were asked for.
    pub touches: Option<Result<&'a Tally, &'a str>>,
    /// The order of use that the samples show, if the row's phases have any.
    pub sampled_order: Option<Result<Pattern, &'static str>>,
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
        let working_set = self.note(reasons, Metric::WorkingSet, working_set);
        let order = subject.touches.and_then(|touches| {
            let touches = self.outline.gaps.check(Metric::MinorFaults).and(touches);
            reasons.note(
                "use_pattern",
                touches.and_then(|runs| touch_order::describe(runs).ok_or(FEW_TOUCHES)),
            )
        });
        let (use_pattern, use_scans) = order.unzip();
        let sampled_order = subject.sampled_order.filter(|_| subject.touches.is_none());
        let use_pattern = use_pattern.or_else(|| reasons.note("use_pattern", sampled_order?));
        Measures {
            use_pattern,
            use_scans,
            working_set_bytes: working_set.map(|used| used.bytes),
            working_set_method: working_set.map(|used| used.method),
            unused_loaded_bytes: subject.unused_loaded_bytes.filter(|_| {
                !self.outline.models.is_empty()
                    && self.outline.gaps.check(Metric::UnusedLoaded).is_ok()
            }),
            counts: self.counts(&tally.sums, reasons),
            major_latency_ns: self.note(reasons, Metric::MajorLatencyP50, latency),
            sequential_share: self.note(
                reasons,
                Metric::SequentialShare,
                share.ok_or(NOTHING_LOADED),
            ),
            pattern: self.note(reasons, Metric::Pattern, Ok(pattern)),
            scans: self.note(reasons, Metric::ScanRuns, scans.ok_or(NOTHING_LOADED)),
            energy_joules: reasons.note_metric(
                Metric::Energy,
                Err("energy is measured for phases, not for their parts"),
            ),
            unmeasured,
        }
    }

    pub(super) fn counts(&self, sums: &Sums, unmeasured: &mut Unmeasured) -> Counts {
        let by_faults = (sums.major + sums.blocked_minor).saturating_mul(MAX_BYTES_PER_WAIT);
        let stall_ns = match sums.loaded {
            1.. if self.has_unseen_loads => Err(LOADED_UNSEEN),
            loaded if self.outline.has_unseen_calls && loaded > by_faults => Err(CALLS_UNSEEN),
            _ => Ok(sums.stall_ns),
        };
        let stall_ns = self.note(unmeasured, Metric::Stall, stall_ns);
        let mut note = |metric, value| self.note(unmeasured, metric, Ok(value));
        Counts {
            loaded_bytes: note(Metric::Loaded, sums.loaded),
            reloaded_bytes: note(Metric::Reloaded, sums.reloaded),
            evicted_bytes: note(Metric::Evicted, sums.evicted),
            major_faults: note(Metric::MajorFaults, sums.major),
            minor_faults: note(Metric::MinorFaults, sums.minor),
            blocked_minor_faults: note(Metric::BlockedMinorFaults, sums.blocked_minor),
            stall_ns,
        }
    }

    /// Returns a metric of the models, unless there is no model or the capture lacks a signal.
    pub(super) fn note<T>(
        &self,
        unmeasured: &mut Unmeasured,
        metric: Metric,
        value: Result<T, &str>,
    ) -> Option<T> {
        let has_models = !self.outline.models.is_empty();
        let possible = if has_models { self.outline.gaps.check(metric) } else { Err(NO_MODEL) };
        unmeasured.note_metric(metric, possible.and(value))
    }
}
