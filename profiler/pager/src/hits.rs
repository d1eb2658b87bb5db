//! Hears of an event on each of an engine's threads, without ever stopping one.
//!
//! The events go with their descriptors, so however the pager ends, the engine runs on as before.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use faultscope_sys::{
    perf_event::{Event, FaultEvent, PerfEvent, Ring, Stamp, take_word},
    proc,
};
use nix::poll::{PollFd, PollFlags, ppoll};

/// Rings count as locked memory, of which an ordinary user has little.
const RING_BYTES: usize = 16 << 10;
const COVER_EVERY: Duration = Duration::from_millis(20);

pub struct Hits {
    pub pid: u32,
    event: Event,
    /// `None` for a thread that has ended.
    threads: HashMap<u32, Option<(Ring, PerfEvent)>>,
    covered_at: Instant,
}

impl Hits {
    /// A sample's fields are `CallRegisters`.
    pub fn of_calls(pid: u32, function: u64) -> io::Result<Self> {
        Self::open(pid, Event::breakpoint(function).with_call_registers())
    }

    /// These are read with [`Self::drain_faults`].
    pub fn of_faults(pid: u32) -> io::Result<Self> {
        Self::open(pid, Event::fault(FaultEvent::Entry).user_only(true).with_address())
    }

    fn open(pid: u32, event: Event) -> io::Result<Self> {
        let event = event.stamped().waking_at(1);
        let mut hits = Self { pid, event, threads: HashMap::new(), covered_at: Instant::now() };
        hits.cover().map(|()| hits)
    }

    /// Takes in the threads that were born since.
    pub fn cover_if_due(&mut self) {
        if self.covered_at.elapsed() >= COVER_EVERY {
            // A thread that is refused is tried again the next time.
            let _ = self.cover();
        }
    }

    /// Fails if no thread is covered.
    fn cover(&mut self) -> io::Result<()> {
        self.covered_at = Instant::now();
        let alive: Vec<u32> = proc::numbers(self.pid, "task");
        self.threads.retain(|tid, _| alive.contains(tid));
        let mut refusal = io::ErrorKind::NotFound.into();
        for tid in alive {
            if self.threads.contains_key(&tid) {
                continue;
            }
            let event = self.event.clone().on_thread(tid);
            match event.and_then(|event| Ok((event.ring(RING_BYTES)?, event.enabled()?))) {
                Ok(opened) => drop(self.threads.insert(tid, Some(opened))),
                Err(error) => refusal = error,
            }
        }
        if self.threads.is_empty() { Err(refusal) } else { Ok(()) }
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Stamp, &[u8])) {
        for (ring, _) in self.threads.values_mut().flatten() {
            ring.drain(|record| {
                record.sample().into_iter().for_each(|(stamp, fields)| visit(stamp, fields))
            });
        }
    }

    /// Gives the address of each fault.
    pub fn drain_faults(&mut self, mut visit: impl FnMut(u64)) {
        self.drain(|_, mut fields| take_word(&mut fields).into_iter().for_each(&mut visit));
    }

    /// Returns at the first hit among them, or after `patience`.
    pub fn await_any(mut all: Vec<&mut Self>, patience: Duration) {
        let slots = all.iter_mut().flat_map(|hits| hits.threads.values_mut());
        let slots = Vec::from_iter(slots.filter(|slot| slot.is_some()));
        let events = slots.iter().filter_map(|slot| slot.as_ref());
        let mut fds =
            Vec::from_iter(events.map(|(_, event)| PollFd::new(event.as_fd(), PollFlags::POLLIN)));
        let _ = ppoll(&mut fds, Some(patience.into()), None);
        let has_ended =
            |fd: &PollFd| fd.revents().is_some_and(|seen| seen.contains(PollFlags::POLLHUP));
        let endings = Vec::from_iter(fds.iter().map(has_ended));
        // An ended thread's event would never let a wait begin.
        slots
            .into_iter()
            .zip(endings)
            .filter(|(_, has_ended)| *has_ended)
            .for_each(|(slot, _)| *slot = None);
    }
}
