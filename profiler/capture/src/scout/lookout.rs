//! Decides when to poll /proc and take fallback samples, while ptrace does not follow the target.

use std::collections::HashMap;

const POLL_EVERY_NS: u64 = 250_000_000;
/// A span's first fallback sample comes after this long, and the interval then doubles.
const FIRST_SAMPLE_NS: u64 = 20_000_000;

/// The longest interval between samples: a fixed time, or a multiple of a sample's cost if longer.
#[derive(Clone, Copy)]
pub struct SamplePace {
    longest_ns: u64,
    times_cost: u64,
}

impl SamplePace {
    /// For when no unmap or exit causes a stop.
    pub const FREQUENT: Self = Self { longest_ns: POLL_EVERY_NS, times_cost: 50 };
    /// For when only a fatal signal ends the target without a stop.
    pub const RARE: Self = Self { longest_ns: 4 * POLL_EVERY_NS, times_cost: 1000 };
}

/// Schedules the reads of /proc.
#[derive(Default)]
pub struct Lookout {
    last_poll_ns: Option<u64>,
    /// These two are by process.
    surveyed_ns: HashMap<u32, u64>,
    cpu_at_poll_ns: HashMap<u32, u64>,
}

impl Lookout {
    /// Whether the regular poll is due. If so, it is recorded as done.
    pub fn begin_poll(&mut self, now_ns: u64) -> bool {
        let is_due = self.last_poll_ns.is_none_or(|last_ns| now_ns >= last_ns + POLL_EVERY_NS);
        self.last_poll_ns = is_due.then_some(now_ns).or(self.last_poll_ns);
        is_due
    }

    /// Whether the process has run since the last poll. If not, nothing in it has changed.
    pub fn has_run(&mut self, pid: u32, cpu_ns: u64) -> bool {
        self.cpu_at_poll_ns.insert(pid, cpu_ns) != Some(cpu_ns)
    }

    /// Whether a change to the process's mappings at `changed_ns` needs a survey. If so, the survey
    /// is recorded as done, and covers all earlier changes whose events are still queued.
    pub fn begin_survey(&mut self, pid: u32, changed_ns: u64, now_ns: u64) -> bool {
        let is_needed = self.surveyed_ns.get(&pid).is_none_or(|&last_ns| last_ns < changed_ns);
        self.surveyed_ns.extend(is_needed.then_some((pid, now_ns)));
        is_needed
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.surveyed_ns.remove(&pid);
        self.cpu_at_poll_ns.remove(&pid);
    }
}

/// Schedules the fallback samples.
#[derive(Default)]
pub struct SampleTimer {
    span_began_ns: u64,
    next_sample_ns: u64,
    cpu_at_sample_ns: u64,
}

impl SampleTimer {
    pub fn begin_span(&mut self, now_ns: u64) {
        (self.span_began_ns, self.next_sample_ns) = (now_ns, now_ns + FIRST_SAMPLE_NS);
    }

    /// Whether a sample is due and the target has run since the last, by its total `cpu_ns`.
    pub fn is_due(&mut self, now_ns: u64, cpu_ns: impl FnOnce() -> u64) -> bool {
        now_ns >= self.next_sample_ns && {
            let cpu_ns = cpu_ns();
            std::mem::replace(&mut self.cpu_at_sample_ns, cpu_ns) != cpu_ns
        }
    }

    pub fn note_sample(&mut self, time: std::ops::Range<u64>, pace: SamplePace) {
        let longest_ns = pace.longest_ns.max(pace.times_cost * (time.end - time.start));
        self.next_sample_ns = time.end + (time.end - self.span_began_ns).min(longest_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_survey_covers_the_changes_before_it_in_its_own_process() {
        let mut lookout = Lookout::default();
        let changes = [(1, 10), (1, 20), (2, 20), (1, 60)];
        let surveys = changes.map(|(pid, changed_ns)| lookout.begin_survey(pid, changed_ns, 50));
        assert_eq!(surveys, [true, false, true, true]);
    }

    #[test]
    fn fallback_samples_back_off_and_stop_when_the_target_is_idle() {
        const MS: u64 = 1_000_000;
        let mut timer = SampleTimer::default();
        timer.begin_span(0);
        let sampled_ms = (1..2000).filter(|&ms| {
            let is_wanted = timer.is_due(ms * MS, || ms.min(700));
            is_wanted.then(|| timer.note_sample(ms * MS..ms * MS, SamplePace::FREQUENT)).is_some()
        });
        assert_eq!(Vec::from_iter(sampled_ms), [20, 40, 80, 160, 320, 570, 820]);
    }
}
