//! Work that a step leaves to a device, such as a GPU, and the engine's waits for it.
//!
//! Only a wait that blocks shows when the device finished. One that returns at once shows only that
//! it finished earlier, which gives a usable time only if the step had just returned.

/// A wait on an idle device takes less than this, including the probes' overhead.
const MIN_BLOCKED_NS: u64 = 100_000;
/// A wait that follows a pause must last `1 / PAUSE_PARTS` of it, or it may be mere preemption.
const PAUSE_PARTS: u64 = 20;
/// A step's end counts as observed if it is known to within this.
const TOLERANCE_NS: u64 = 100_000_000;
/// A wait this long, straight after a step, suggests that the step ran on a device.
const LONG_WAIT_NS: u64 = 5_000_000;

/// Where the engine was seen to send weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    #[default]
    NotSeen,
    Hardware,
    /// A driver that computes on threads of the engine's own process, such as lavapipe.
    Software,
}

#[derive(Default)]
pub struct DeviceWork {
    pub device: Device,
    /// These two counts reveal a device whose weights were uploaded before the trace began.
    queued_steps: u64,
    long_waits: u64,
    wait_began_ns: Option<u64>,
    waited_ns: Option<u64>,
    /// Whether the last step returned early, and has not been waited for.
    is_last_unawaited: bool,
    /// How many such steps came straight before it.
    earlier_unawaited: u64,
}

impl DeviceWork {
    /// Called when a step function returns that may have queued its work on a device.
    pub fn step_queued(&mut self) {
        // On a busy machine an occasional wait is long even without a device, so most must be.
        let has_mostly_blocked = self.long_waits > (self.queued_steps / 2).max(2);
        self.is_last_unawaited = self.device != Device::NotSeen || has_mostly_blocked;
        self.queued_steps += 1;
    }

    /// Returns the number of earlier steps whose end can no longer be observed. A step that follows
    /// at once queues behind the last one, so a wait for it covers both.
    pub fn step_began(&mut self, pause_ns: u64) -> u64 {
        self.earlier_unawaited += u64::from(std::mem::take(&mut self.is_last_unawaited));
        if pause_ns > TOLERANCE_NS { self.take_unawaited() } else { 0 }
    }

    pub fn take_unawaited(&mut self) -> u64 {
        std::mem::take(&mut self.earlier_unawaited)
            + u64::from(std::mem::take(&mut self.is_last_unawaited))
    }

    pub fn wait_began(&mut self, time_ns: u64) {
        self.wait_began_ns = Some(time_ns);
    }

    /// Whether the engine is now blocked, waiting for the step that returned at `step_ended_ns`.
    pub fn is_blocked(&self, time_ns: u64, step_ended_ns: u64) -> bool {
        self.wait_began_ns.is_some_and(|began_ns| {
            let pause_ns = began_ns.saturating_sub(step_ended_ns);
            time_ns.saturating_sub(began_ns) >= MIN_BLOCKED_NS.max(pause_ns / PAUSE_PARTS)
        })
    }

    /// `step_ended_ns` is `None` for a wait inside a step. Returns whether the wait blocked, which
    /// means that the last step finished only now.
    pub fn wait_ended(&mut self, time_ns: u64, step_ended_ns: Option<u64>) -> bool {
        let has_blocked = step_ended_ns.is_some_and(|ended_ns| self.is_blocked(time_ns, ended_ns));
        let Some(began_ns) = self.wait_began_ns.take() else { return false };
        let waited_ns = time_ns.saturating_sub(began_ns);
        *self.waited_ns.get_or_insert(0) += waited_ns;
        let is_right_after_step =
            step_ended_ns.is_some_and(|ended_ns| began_ns <= ended_ns + TOLERANCE_NS);
        self.long_waits += u64::from(is_right_after_step && waited_ns >= LONG_WAIT_NS);
        if has_blocked || is_right_after_step {
            self.take_unawaited();
        }
        has_blocked
    }

    /// The time spent in waits since the last call; `None` if no wait was seen.
    pub fn take_waited_ns(&mut self) -> Option<u64> {
        self.waited_ns.take()
    }

    /// Whether the last step runs on a software device, so the process's CPU time shows its end.
    pub fn computes_in_process(&self) -> bool {
        self.device == Device::Software && self.is_last_unawaited
    }
}
