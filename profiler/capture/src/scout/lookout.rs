//! When to look at a target that ptrace does not follow, and whose changes may come unannounced.

use std::collections::HashMap;

const LOOK_EVERY_NS: u64 = 250_000_000;
/// Spare samples begin this far apart in each span, and the time between them doubles.
const FIRST_SAMPLE_NS: u64 = 20_000_000;

/// The doubling ends at the longer of a time and a multiple of what a sample costs.
#[derive(Clone, Copy)]
pub struct SamplePace {
    longest_ns: u64,
    times_cost: u64,
}

impl SamplePace {
    /// Where every unmap and exit comes unannounced.
    pub const CLOSE: Self = Self { longest_ns: LOOK_EVERY_NS, times_cost: 50 };
    /// Where only a fatal signal does.
    pub const LOOSE: Self = Self { longest_ns: 4 * LOOK_EVERY_NS, times_cost: 1000 };
}

#[derive(Default)]
pub struct Lookout {
    last_look_ns: Option<u64>,
    /// These two are by process.
    surveyed_ns: HashMap<u32, u64>,
    cpu_at_look_ns: HashMap<u32, u64>,
    span_began_ns: u64,
    next_sample_ns: u64,
    cpu_at_sample_ns: u64,
}

impl Lookout {
    /// Whether the regular look is due. It then counts as taken.
    pub fn takes_look(&mut self, now_ns: u64) -> bool {
        let is_due = self.last_look_ns.is_none_or(|last_ns| now_ns >= last_ns + LOOK_EVERY_NS);
        self.last_look_ns = is_due.then_some(now_ns).or(self.last_look_ns);
        is_due
    }

    /// Whether the process has run since the last look. If not, nothing in it has changed.
    pub fn has_run(&mut self, pid: u32, cpu_ns: u64) -> bool {
        self.cpu_at_look_ns.insert(pid, cpu_ns) != Some(cpu_ns)
    }

    /// Whether a change to the process's mappings at `changed_ns` needs a survey, which then counts
    /// as made. One survey covers all the changes that are waiting to be heard of.
    pub fn takes_survey(&mut self, pid: u32, changed_ns: u64, now_ns: u64) -> bool {
        let is_needed = self.surveyed_ns.get(&pid).is_none_or(|&last_ns| last_ns < changed_ns);
        self.surveyed_ns.extend(is_needed.then_some((pid, now_ns)));
        is_needed
    }

    pub fn begin_span(&mut self, now_ns: u64) {
        (self.span_began_ns, self.next_sample_ns) = (now_ns, now_ns + FIRST_SAMPLE_NS);
    }

    /// Whether a spare sample is due. `cpu_ns` gives the CPU time of the whole target.
    pub fn wants_sample(&mut self, now_ns: u64, cpu_ns: impl FnOnce() -> u64) -> bool {
        now_ns >= self.next_sample_ns && {
            let cpu_ns = cpu_ns();
            std::mem::replace(&mut self.cpu_at_sample_ns, cpu_ns) != cpu_ns
        }
    }

    pub fn note_sample(&mut self, time: std::ops::Range<u64>, pace: SamplePace) {
        let longest_ns = pace.longest_ns.max(pace.times_cost * (time.end - time.start));
        self.next_sample_ns = time.end + (time.end - self.span_began_ns).min(longest_ns);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.surveyed_ns.remove(&pid);
        self.cpu_at_look_ns.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_survey_covers_the_changes_before_it_in_its_own_process() {
        let mut lookout = Lookout::default();
        let changes = [(1, 10), (1, 20), (2, 20), (1, 60)];
        let surveys = changes.map(|(pid, changed_ns)| lookout.takes_survey(pid, changed_ns, 50));
        assert_eq!(surveys, [true, false, true, true]);
    }

    #[test]
    fn spare_samples_thin_out_and_end_when_the_target_rests() {
        const MS: u64 = 1_000_000;
        let mut lookout = Lookout::default();
        lookout.begin_span(0);
        let sampled_ms = (1..2000).filter(|&ms| {
            let is_wanted = lookout.wants_sample(ms * MS, || ms.min(700));
            is_wanted.then(|| lookout.note_sample(ms * MS..ms * MS, SamplePace::CLOSE)).is_some()
        });
        assert_eq!(Vec::from_iter(sampled_ms), [20, 40, 80, 160, 320, 570, 820]);
    }
}
