//! Samples a perf event (a breakpoint or page faults) on each engine thread, without stopping any.
//!
//! Perf events vanish with their descriptors, so however the pager exits, the engine is unaffected.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use faultscope_sys::{
    perf_event::{Event, FaultEvent, PerfEvent, Ring, Stamp, take_word},
    proc,
};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::engine;

/// Ring buffers count as locked memory, of which a user without root is allowed little.
const RING_BYTES: usize = 16 << 10;
const RESCAN_EVERY: Duration = Duration::from_millis(20);

pub struct Hits {
    pub pid: u32,
    event: Event,
    /// `None` for a thread that has ended.
    threads: HashMap<u32, Option<(Ring, PerfEvent)>>,
    scanned_at: Instant,
}

impl Hits {
    /// A sample's fields are `Registers`.
    pub fn of_calls(pid: u32, function: &str) -> Option<Self> {
        let calls = Event::breakpoint(engine::function(pid, function)?).with_call_registers();
        Self::open(pid, calls.waking_at(1))
    }

    /// These are read with [`Self::drain_faults`].
    pub fn of_faults(pid: u32) -> Option<Self> {
        Self::open(pid, faults().waking_at(1))
    }

    /// For a reader that does not wait for them. A wake-up would cost the engine an interrupt at
    /// every fault, which is more than the fault itself.
    pub fn of_faults_quietly(pid: u32) -> Option<Self> {
        Self::open(pid, faults())
    }

    fn open(pid: u32, event: Event) -> Option<Self> {
        let event = event.stamped();
        let mut hits = Self { pid, event, threads: HashMap::new(), scanned_at: Instant::now() };
        hits.open_on_threads();
        (!hits.threads.is_empty()).then_some(hits)
    }

    /// Opens the event on threads that have started since the last scan, if another is due.
    pub fn add_new_threads(&mut self) {
        if self.scanned_at.elapsed() >= RESCAN_EVERY {
            // A thread on which opening fails is retried next time.
            self.open_on_threads();
        }
    }

    fn open_on_threads(&mut self) {
        self.scanned_at = Instant::now();
        let alive: Vec<u32> = proc::numbers(self.pid, "task");
        self.threads.retain(|tid, _| alive.contains(tid));
        for tid in alive {
            if self.threads.contains_key(&tid) {
                continue;
            }
            let event = self.event.clone().on_thread(tid);
            let opened = event.and_then(|event| Ok((event.ring(RING_BYTES)?, event.enabled()?)));
            self.threads.extend(opened.map(|opened| (tid, Some(opened))));
        }
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Stamp, &[u8])) {
        for (ring, _) in self.threads.values_mut().flatten() {
            ring.drain(|record| {
                record.sample().into_iter().for_each(|(stamp, fields)| visit(stamp, fields))
            });
        }
    }

    /// Calls `visit` with the address of each fault.
    pub fn drain_faults(&mut self, mut visit: impl FnMut(u64)) {
        self.drain(|_, mut fields| take_word(&mut fields).into_iter().for_each(&mut visit));
    }

    /// Returns as soon as any of `all` has a sample, or after `timeout`.
    pub fn await_any(mut all: Vec<&mut Self>, timeout: Duration) {
        let slots = all.iter_mut().flat_map(|hits| hits.threads.values_mut());
        let slots = Vec::from_iter(slots.filter(|slot| slot.is_some()));
        let events = slots.iter().filter_map(|slot| slot.as_ref());
        let mut fds =
            Vec::from_iter(events.map(|(_, event)| PollFd::new(event.as_fd(), PollFlags::POLLIN)));
        let _ = ppoll(&mut fds, Some(timeout.into()), None);
        let has_ended =
            |fd: &PollFd| fd.revents().is_some_and(|seen| seen.contains(PollFlags::POLLHUP));
        let endings = Vec::from_iter(fds.iter().map(has_ended));
        // An exited thread's event stays at POLLHUP, so every later poll would return at once.
        for (slot, has_ended) in slots.into_iter().zip(endings) {
            slot.take_if(|_| has_ended);
        }
    }
}

fn faults() -> Event {
    Event::fault(FaultEvent::Entry).user_only(true).with_address()
}
