//! For how long a launched command is followed by default, where no kernel program sees its calls.
//!
//! Opening, reading and copying a model cannot be seen without stopping at them, and they come at
//! the start. ptrace lets go for good once the start is over.

/// A command that only sleeps for this long is waiting for a request.
const ASLEEP_NS: u64 = 250_000_000;
/// One that works for this long with no new code, model or phase has settled into its steps.
const SETTLED_NS: u64 = 2_000_000_000;
const LEAST_GROWTH_BYTES: u64 = 256 << 10;
/// Wrapper scripts start fewer processes than this on the way to their engine.
const MOST_PROCESSES: u32 = 32;

pub struct Escort {
    last_stop_ns: u64,
    last_news_ns: u64,
    processes: u32,
    most_cached_bytes: u64,
}

impl Escort {
    pub fn new(now_ns: u64) -> Self {
        Self { last_stop_ns: now_ns, last_news_ns: now_ns, processes: 1, most_cached_bytes: 0 }
    }

    pub fn note_stop(&mut self, now_ns: u64) {
        self.last_stop_ns = now_ns;
    }

    /// The target has loaded code, handled a model or begun a phase.
    pub fn note_news(&mut self, now_ns: u64) {
        (self.last_news_ns, self.last_stop_ns) = (now_ns, now_ns);
    }

    /// A model that is still coming into memory is news. One that only comes and goes is not.
    pub fn note_cached(&mut self, bytes: u64, now_ns: u64) {
        if bytes > self.most_cached_bytes + LEAST_GROWTH_BYTES {
            self.most_cached_bytes = bytes;
            self.note_news(now_ns);
        }
    }

    pub fn note_process(&mut self) {
        self.processes += 1;
    }

    /// `expects_news` says that a known engine is loading, or in a step that may be its warm-up.
    pub fn is_over(
        &self,
        now_ns: u64,
        expects_news: bool,
        is_asleep: impl FnOnce() -> bool,
    ) -> bool {
        self.processes > MOST_PROCESSES
            || (!expects_news && now_ns > self.last_news_ns + SETTLED_NS)
            || (now_ns > self.last_stop_ns + ASLEEP_NS && is_asleep())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_without_news_ends_it_unless_news_is_expected() {
        let mut escort = Escort::new(0);
        escort.note_news(SETTLED_NS);
        let is_over = |now_ns, expects_news| escort.is_over(now_ns, expects_news, || false);
        assert!(!is_over(2 * SETTLED_NS, false));
        assert!(is_over(2 * SETTLED_NS + 1, false) && !is_over(9 * SETTLED_NS, true));
    }

    #[test]
    fn a_cold_load_keeps_it_going_and_thrashing_does_not() {
        let is_over = |cached_mib: [u64; 3]| {
            let mut escort = Escort::new(0);
            (1..)
                .zip(cached_mib)
                .for_each(|(look, mib)| escort.note_cached(mib << 20, look * SETTLED_NS));
            escort.is_over(3 * SETTLED_NS + 1, false, || false)
        };
        assert_eq!([[10, 20, 30], [30, 29, 30]].map(is_over), [false, true]);
    }

    #[test]
    fn a_long_sleep_or_many_processes_end_it_whatever_is_expected() {
        let mut escort = Escort::new(0);
        escort.note_stop(ASLEEP_NS);
        assert!(!escort.is_over(2 * ASLEEP_NS, true, || true));
        assert!(escort.is_over(2 * ASLEEP_NS + 1, true, || true));
        (0..MOST_PROCESSES).for_each(|_| escort.note_process());
        assert!(escort.is_over(0, true, || false));
    }
}
