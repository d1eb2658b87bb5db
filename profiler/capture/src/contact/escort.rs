//! Decides when to detach from a launched command, where no kernel program sees its syscalls.
//!
//! Opening, reading and copying a model are then seen only through ptrace stops. They happen at
//! startup, so faultscope detaches permanently once startup is over.

/// A command that only sleeps for this long is waiting for a request.
const ASLEEP_NS: u64 = 250_000_000;
/// A command that runs this long with no new code, model or phase has finished starting.
const SETTLED_NS: u64 = 2_000_000_000;
/// The same before it has opened a model: Python can import for seconds without loading a library.
const SETTLED_WITHOUT_MODEL_NS: u64 = 10_000_000_000;
const MIN_GROWTH_BYTES: u64 = 256 << 10;
/// Wrapper scripts start fewer processes than this on the way to their engine.
const MAX_PROCESSES: u32 = 32;

pub struct Escort {
    last_stop_ns: u64,
    last_progress_ns: u64,
    processes: u32,
    peak_cached_bytes: u64,
    pub has_model: bool,
}

impl Escort {
    pub fn new(now_ns: u64) -> Self {
        Self {
            last_stop_ns: now_ns,
            last_progress_ns: now_ns,
            processes: 1,
            peak_cached_bytes: 0,
            has_model: false,
        }
    }

    pub fn note_stop(&mut self, now_ns: u64) {
        self.last_stop_ns = now_ns;
    }

    /// The target has loaded code, handled a model or begun a phase.
    pub fn note_progress(&mut self, now_ns: u64) {
        (self.last_progress_ns, self.last_stop_ns) = (now_ns, now_ns);
    }

    /// A new peak of cached model bytes counts as progress. Thrashing does not.
    pub fn note_cached(&mut self, bytes: u64, now_ns: u64) {
        if bytes > self.peak_cached_bytes + MIN_GROWTH_BYTES {
            self.peak_cached_bytes = bytes;
            self.note_progress(now_ns);
        }
    }

    pub fn note_process(&mut self) {
        self.processes += 1;
    }

    /// `expects_progress` means that a known engine is loading, or in what may be its warm-up.
    pub fn is_over(
        &self,
        now_ns: u64,
        expects_progress: bool,
        is_asleep: impl FnOnce() -> bool,
    ) -> bool {
        let settled_ns = if self.has_model { SETTLED_NS } else { SETTLED_WITHOUT_MODEL_NS };
        self.processes > MAX_PROCESSES
            || (!expects_progress && now_ns > self.last_progress_ns + settled_ns)
            || (now_ns > self.last_stop_ns + ASLEEP_NS && is_asleep())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_has_no_model_yet_gets_longer() {
        let is_over = |now_ns| Escort::new(0).is_over(now_ns, false, || false);
        assert_eq!(
            [SETTLED_WITHOUT_MODEL_NS, SETTLED_WITHOUT_MODEL_NS + 1].map(is_over),
            [false, true]
        );
    }

    #[test]
    fn work_without_progress_ends_it_unless_progress_is_expected() {
        let mut escort = Escort { has_model: true, ..Escort::new(0) };
        escort.note_progress(SETTLED_NS);
        let is_over = |now_ns, expects_progress| escort.is_over(now_ns, expects_progress, || false);
        assert!(!is_over(2 * SETTLED_NS, false));
        assert!(is_over(2 * SETTLED_NS + 1, false) && !is_over(9 * SETTLED_NS, true));
    }

    #[test]
    fn a_cold_load_keeps_it_going_and_thrashing_does_not() {
        let is_over = |cached_mib: [u64; 3]| {
            let mut escort = Escort { has_model: true, ..Escort::new(0) };
            (1..)
                .zip(cached_mib)
                .for_each(|(poll, mib)| escort.note_cached(mib << 20, poll * SETTLED_NS));
            escort.is_over(3 * SETTLED_NS + 1, false, || false)
        };
        assert_eq!([[10, 20, 30], [30, 29, 30]].map(is_over), [false, true]);
    }

    #[test]
    fn a_long_sleep_or_many_processes_end_it_whatever_is_expected() {
        let mut escort = Escort { has_model: true, ..Escort::new(0) };
        escort.note_stop(ASLEEP_NS);
        assert!(!escort.is_over(2 * ASLEEP_NS, true, || true));
        assert!(escort.is_over(2 * ASLEEP_NS + 1, true, || true));
        (0..MAX_PROCESSES).for_each(|_| escort.note_process());
        assert!(escort.is_over(0, true, || false));
    }
}
