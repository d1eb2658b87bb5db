//! The two ways to probe an unmodified program. Each is detected by trying it.

use std::{fs::File, hint::black_box, io};

use faultscope_sys::perf_event::{Event, PerfEvent, close_without_waiting};
use faultscope_trace::PhaseSource;

use crate::backend::Backend;

/// No CPU has more breakpoint registers than this.
const MAX_SLOTS: usize = 16;
/// One each for a step function, a function that fills its batch, and the step's return.
const MIN_SLOTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Mechanism {
    /// The kernel patches the code. Needs root.
    Uprobes,
    /// The CPU compares each instruction's address with a few registers of the thread's.
    Breakpoints { slots: usize },
}

/// A test uprobe. Closing a uprobe delays the next open by an RCU grace period, so this one stays
/// open for as long as more may be opened.
pub struct UprobeTrial(Option<PerfEvent>);

impl Mechanism {
    pub fn source(self) -> PhaseSource {
        match self {
            Self::Uprobes => PhaseSource::Uprobes,
            Self::Breakpoints { .. } => PhaseSource::Breakpoints,
        }
    }

    /// Whether traps are process-wide, so that no thread has to be held while they are moved.
    pub fn needs_no_hold(self, backend: &dyn Backend) -> bool {
        self == Self::Uprobes && backend.capabilities().sees_calls
    }

    /// Leaves one debug register free for the pager, if enough remain.
    pub fn leaving_a_slot_free(self) -> Self {
        match self {
            Self::Breakpoints { slots } => Self::Breakpoints { slots: MIN_SLOTS.max(slots - 1) },
            Self::Uprobes => self,
        }
    }

    /// Some hypervisors accept a breakpoint that never fires, so this one is triggered as a test.
    pub fn try_breakpoints() -> io::Result<Self> {
        let target: fn() = black_box(breakpoint_target);
        let open = || Event::breakpoint(target as usize as u64).on_own_thread();
        let mut first = open()?.enabled()?;
        target();
        if first.count()? == 0 {
            return Err(io::Error::other("a breakpoint was accepted, but did not fire"));
        }
        let others = Vec::from_iter((1..MAX_SLOTS).map_while(|_| open().ok()));
        match 1 + others.len() {
            slots @ MIN_SLOTS.. => Ok(Self::Breakpoints { slots }),
            slots => Err(io::Error::other(format!("this CPU offers only {slots} breakpoints"))),
        }
    }
}

impl UprobeTrial {
    /// The event is never enabled, and offset 0 is never run.
    pub fn make() -> io::Result<Self> {
        let own_code = File::open("/proc/self/exe")?;
        Ok(Self(Some(Event::uprobe(&own_code, 0)?.on_own_thread()?)))
    }
}

impl Drop for UprobeTrial {
    fn drop(&mut self) {
        close_without_waiting(Vec::from_iter(self.0.take()));
    }
}

#[inline(never)]
fn breakpoint_target() {
    black_box("this body keeps the linker from folding it into another function");
}
