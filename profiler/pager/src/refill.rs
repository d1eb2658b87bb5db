//! Notices when weights that should stay, but are not locked, may have been evicted.

use std::time::{Duration, Instant};

use crate::watch::Watch;

const LOOK_EVERY: Duration = Duration::from_millis(5);
/// Looking for what is missing takes milliseconds, and a paged engine faults all the time.
const REFILL_EVERY: Duration = Duration::from_secs(1);

pub struct Refill {
    is_due_at_once: bool,
    refills: u64,
    major_faults: Option<u64>,
    next_look: Instant,
}

impl Refill {
    pub fn new(is_due_at_once: bool) -> Self {
        Self { is_due_at_once, refills: 0, major_faults: None, next_look: Instant::now() }
    }

    /// The sign is that the engine itself has waited for storage. So an idle server's weights stay
    /// out, for whatever needed their memory, until its next request.
    pub fn is_due(&mut self, watch: &Watch) -> bool {
        let is_due_at_once = std::mem::take(&mut self.is_due_at_once);
        let may_have_changed = watch.has_run_lately() || self.major_faults.is_none();
        if !is_due_at_once && (!may_have_changed || Instant::now() < self.next_look) {
            return false;
        }
        let now = watch.engine().and_then(|engine| engine.major_faults());
        let before = std::mem::replace(&mut self.major_faults, now);
        let is_due = is_due_at_once || (before.is_some() && now > before);
        self.next_look = Instant::now() + if is_due { REFILL_EVERY } else { LOOK_EVERY };
        self.refills += u64::from(is_due);
        is_due
    }

    pub fn is_first(&self) -> bool {
        self.refills == 1
    }
}
