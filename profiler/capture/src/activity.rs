//! Tells an idle target from a busy one by its CPU time and reads, where no probe shows which.

use faultscope_phases::Cue;
use faultscope_trace::Rusage;

/// Several of the kernel's 10 ms ticks, by which CPU time is counted.
const READ_EVERY_NS: u64 = 250_000_000;
/// A shorter pause, or a shorter burst such as answering a health check, changes nothing.
const MIN_STREAK_NS: u64 = 1_000_000_000;
/// Shares of one CPU. Between the two, a target is neither quiet nor busy.
const QUIET_SHARE: f64 = 0.05;
const BUSY_SHARE: f64 = 0.25;

/// The target's running totals at one time.
#[derive(Clone, Copy)]
struct Totals {
    time_ns: u64,
    cpu_ns: u64,
    read_bytes: u64,
}

#[derive(Default)]
pub struct Activity {
    last: Option<Totals>,
    /// The cue that has held for every interval since its `since_ns`.
    streak: Option<Cue>,
}

impl Activity {
    pub fn is_due(&self, time_ns: u64) -> bool {
        self.last.is_none_or(|last| time_ns >= last.time_ns + READ_EVERY_NS)
    }

    /// Takes each process's counters, and the model bytes loaded so far, which the counters miss on
    /// FUSE. Returns a cue once the target has been quiet or busy for long.
    pub fn observe(
        &mut self,
        time_ns: u64,
        processes: &[Rusage],
        loaded_bytes: u64,
    ) -> Option<Cue> {
        let now = Totals {
            time_ns,
            cpu_ns: processes.iter().map(|usage| usage.user_ns + usage.system_ns).sum(),
            read_bytes: processes.iter().filter_map(|usage| usage.read_bytes).sum::<u64>()
                + loaded_bytes,
        };
        let last = self.last.replace(now)?;
        let share = now.cpu_ns.abs_diff(last.cpu_ns) as f64 / (time_ns - last.time_ns) as f64;
        let is_busy = share > BUSY_SHARE || now.read_bytes != last.read_bytes;
        self.streak = match self.streak.take() {
            busy @ Some(Cue::Busy { .. }) if is_busy => busy,
            _ if is_busy => Some(Cue::Busy { since_ns: last.time_ns }),
            _ if share > QUIET_SHARE => None,
            quiet @ Some(Cue::Quiet { .. }) => quiet,
            _ => Some(Cue::Quiet { since_ns: last.time_ns }),
        };
        self.streak.clone().filter(|cue| {
            matches!(cue, Cue::Quiet { since_ns } | Cue::Busy { since_ns } if time_ns - since_ns >= MIN_STREAK_NS)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last cue, for intervals with this much CPU time in milliseconds, and these bytes read.
    fn after(intervals: &[(u64, u64)]) -> Option<Cue> {
        let (mut activity, mut usage) = (Activity::default(), Rusage::default());
        activity.observe(0, &[usage], 0);
        let cues = (1..).zip(intervals).map(|(number, (cpu_ms, bytes))| {
            usage.user_ns += cpu_ms * 1_000_000;
            usage.read_bytes = Some(usage.read_bytes.unwrap_or(0) + bytes);
            activity.observe(number * READ_EVERY_NS, &[usage], 0)
        });
        Vec::from_iter(cues).pop()?
    }

    #[test]
    fn a_second_without_computing_or_reading_is_quiet() {
        let (work, wait, read) = ((250, 0), (10, 0), (0, 4096));
        assert_eq!(after(&[work, wait, wait, wait]), None);
        assert_eq!(
            after(&[work, wait, wait, wait, wait]),
            Some(Cue::Quiet { since_ns: READ_EVERY_NS })
        );
        assert_eq!(after(&[read, work, read, read]), Some(Cue::Busy { since_ns: 0 }));
        assert_eq!(after(&[wait, wait, (30, 0), wait, wait]), None);
    }
}
