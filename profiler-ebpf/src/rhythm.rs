//! Detects a routine step: one that repeats the previous steps, so its thread need not be held.
//!
//! The tracer still wakes for it, and has the whole step in which to read its arguments.

/// A shorter step could be over before the tracer has woken.
const LEAST_STEP_NS: u64 = 2_000_000;
const STEPS_BEFORE_ROUTINE: u64 = 4;

/// One thread's recent hits.
#[repr(C)]
pub struct Rhythm {
    /// The address of the last function that asked for a hold.
    address: u64,
    entered_ns: u64,
    /// The time between that call and the one before it.
    period_ns: u64,
    last_hit_ns: u64,
    /// Hits of other probes, such as those that fill a batch: in this period, and in the last.
    hits: u64,
    earlier_hits: u64,
    repeats: u64,
}

impl Rhythm {
    pub const NONE: Self = Self {
        address: 0,
        entered_ns: 0,
        period_ns: 0,
        last_hit_ns: 0,
        hits: 0,
        earlier_hits: 0,
        repeats: 0,
    };

    /// For a probe that asks for no hold.
    #[inline(always)]
    pub fn note_hit(&mut self, time_ns: u64) {
        self.hits += 1;
        self.last_hit_ns = time_ns;
    }

    /// For a probe that asks for a hold. Returns whether this call is routine.
    #[inline(always)]
    pub fn enter(&mut self, address: u64, time_ns: u64) -> bool {
        let period_ns = time_ns - self.entered_ns;
        let is_repeat = address == self.address
            && self.hits == self.earlier_hits
            && self.last_hit_ns - self.entered_ns >= LEAST_STEP_NS
            // After a pause, a new request may be beginning.
            && period_ns / 2 < self.period_ns;
        let (earlier_hits, repeats) = (self.hits, if is_repeat { self.repeats + 1 } else { 0 });
        *self = Self {
            address,
            entered_ns: time_ns,
            period_ns,
            last_hit_ns: time_ns,
            hits: 0,
            earlier_hits,
            repeats,
        };
        repeats >= STEPS_BEFORE_ROUTINE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Whether the last of these steps is routine. Each has its function, the pause before it, the
    /// tokens that are added to it, and its length.
    fn ends_in_routine(steps: &[(u64, u64, u64, u64)]) -> bool {
        let (mut rhythm, mut now_ns, mut is_routine) = (Rhythm::NONE, 0, false);
        for &(address, pause_ms, tokens, step_ms) in steps {
            now_ns += pause_ms * MS;
            (0..tokens).for_each(|_| rhythm.note_hit(now_ns));
            is_routine = rhythm.enter(address, now_ns);
            now_ns += step_ms * MS;
            rhythm.note_hit(now_ns);
        }
        is_routine
    }

    #[test]
    fn only_long_steps_that_follow_on_with_the_same_batch_are_routine() {
        let after_many = |last| ends_in_routine(&[&[(1, 1, 1, 20); 8][..], &[last]].concat());
        let lasts = [(1, 1, 1, 20), (2, 1, 1, 20), (1, 30, 1, 20), (1, 1, 7, 20)];
        assert_eq!(lasts.map(after_many), [true, false, false, false]);
        assert!(!ends_in_routine(&[(1, 1, 1, 20); 3]) && !ends_in_routine(&[(1, 0, 1, 1); 9]));
    }
}
