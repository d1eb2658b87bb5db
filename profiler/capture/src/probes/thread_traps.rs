//! Breakpoints, or uprobes without BPF. Each is a perf event on one thread: an event that new
//! threads inherited could not signal the thread that hit it.
//!
//! While ptrace follows the thread, a hit stops it through the event's I/O signal. That is SIGURG,
//! which is ignored by default, so one that is still pending after the detach does no harm. Without
//! ptrace the signal goes to faultscope, and the thread runs on.

use std::{collections::HashSet, io};

use faultscope_sys::{
    perf_event::{Event, PerfEvent, Ring, close_without_waiting},
    proc,
    ptrace::{self, Position},
};

use super::{Mechanism, trap::Trap};
use crate::backend::{Observation, ProbeKind, Registers, Seen};

/// Enough while every hit holds the thread. Rings count as locked memory, of which an ordinary
/// user has little, and most threads never call the engine.
const SMALL_RING_BYTES: usize = 4 << 10;
/// For the hits that a thread makes in the time that faultscope takes to wake.
const MEDIUM_RING_BYTES: usize = 64 << 10;
/// The larger fits the hits of a batch of 2048 tokens.
const LARGE_RING_BYTES: [usize; 2] = [512 << 10, 256 << 10];
/// Much shorter than any work on a model, and much longer than a timer interrupt.
const STOP_SOON_NS: u64 = 100_000;

pub struct ThreadTraps {
    tid: u32,
    mechanism: Mechanism,
    traps: Vec<(Trap, PerfEvent)>,
    output: Output,
    holds: bool,
    /// The addresses whose hits signal the thread, or did before their breakpoint was moved.
    holding_addresses: HashSet<u64>,
    /// Whether SIGURG is blocked. Read at the first hit, since a new thread blocks every signal.
    blocks_signal: Option<bool>,
    timer: Option<PerfEvent>,
    duplicates: Duplicates,
}

/// On arm64, a signal handler that runs between a hit and its instruction returns to the breakpoint,
/// which fires again.
#[derive(Default)]
struct Duplicates {
    last_hit: Option<Position>,
    expected: Vec<Position>,
}

impl Duplicates {
    /// Returns whether this hit is an earlier one again.
    fn note_hit(&mut self, hit: Position) -> bool {
        self.last_hit = Some(hit);
        self.expected.pop_if(|expected| *expected == hit).is_some()
    }
}

/// The ring that all of a thread's traps write to.
struct Output {
    ring: Ring,
    holder: PerfEvent,
    /// `None` until a large ring is tried. Without one, even a `Pass` trap holds the thread.
    is_large: Option<bool>,
}

impl ThreadTraps {
    /// The main thread is the likeliest to call the engine, and gets a large ring at once: changing
    /// rings costs an RCU grace period for each trap.
    pub fn new(tid: u32, is_first: bool, mechanism: Mechanism, holds: bool) -> io::Result<Self> {
        let large = is_first.then(|| Output::large(tid)).flatten();
        Ok(Self {
            tid,
            mechanism,
            traps: Vec::new(),
            output: large.map_or_else(|| Output::modest(tid), Ok)?,
            holds,
            holding_addresses: HashSet::new(),
            blocks_signal: None,
            timer: None,
            duplicates: Duplicates::default(),
        })
    }

    /// Makes these the thread's traps.
    pub fn set(&mut self, wanted: &[Trap]) -> io::Result<()> {
        let is_same = match self.mechanism {
            Mechanism::Uprobes => Trap::is_same_uprobe,
            Mechanism::Breakpoints { .. } => Trap::eq,
        };
        let unwanted = self
            .traps
            .extract_if(.., |(placed, _)| !wanted.iter().any(|trap| is_same(placed, trap)));
        let mut unused = Vec::from_iter(unwanted.map(|(_, event)| event));
        if self.mechanism == Mechanism::Uprobes {
            close_without_waiting(std::mem::take(&mut unused));
        }
        self.duplicates
            .expected
            .retain(|hit| wanted.iter().any(|trap| trap.address == hit.address));
        for trap in wanted {
            match self.traps.iter().find(|(placed, _)| is_same(placed, trap)) {
                Some((placed, _)) if self.holding_addresses.contains(&placed.address) => {
                    self.holding_addresses.insert(trap.address);
                }
                Some(_) => {
                    self.holding_addresses.remove(&trap.address);
                }
                None => {
                    let event = self.place(trap, unused.pop())?;
                    self.traps.push((trap.clone(), event));
                }
            }
        }
        Ok(())
    }

    /// Lets the thread run through the traps that need not hold it. Called while it is held at one
    /// of them, with its ring read.
    pub fn expect_many_hits(&mut self) {
        if self.output.is_large.is_some() || !self.holds {
            return;
        }
        let large = Output::large(self.tid);
        self.output.is_large = Some(large.is_some());
        let Some(large) = large else { return };
        for (trap, event) in &self.traps {
            // This fails only for a thread that has ended.
            let _ = event.write_to(&large.holder);
            if trap.kind == ProbeKind::Pass {
                event.stop_signalling();
                self.holding_addresses.remove(&trap.address);
            }
        }
        self.output = large;
    }

    pub fn stop_holding(&mut self) {
        self.holds = false;
        let holding = std::mem::take(&mut self.holding_addresses);
        for (_, event) in self.traps.iter().filter(|(trap, _)| holding.contains(&trap.address)) {
            // This fails only for a thread that has ended.
            let _ = event.wake_at_each_hit();
        }
    }

    /// Whether the thread was found not to stop at its traps.
    pub fn cannot_be_held(&self) -> bool {
        self.holds && self.blocks_signal == Some(true)
    }

    /// Makes the thread stop once it has run for a moment. Unlike `PTRACE_INTERRUPT`, this never
    /// interrupts a syscall.
    pub fn stop_soon(&mut self) -> io::Result<()> {
        let timer = match self.timer.take() {
            Some(timer) => timer,
            None => Event::thread_timer(STOP_SOON_NS).on_thread(self.tid)?,
        };
        timer.signal_each_hit(self.tid, libc::SIGURG)?;
        self.timer.insert(timer).fire_once()
    }

    /// Called before a signal is delivered, with the ring drained.
    pub fn note_signal(&mut self, signal: i32) {
        let interrupted = self.duplicates.last_hit.filter(|&hit| {
            ptrace::owed_step(self.tid) == Some(hit)
                && self.traps.iter().any(|(trap, _)| trap.address == hit.address)
                && proc::lists_signal(self.tid, "SigCgt", signal)
        });
        self.duplicates.expected.extend(interrupted);
    }

    /// Returns how many hits did not fit in the ring.
    pub fn drain(&mut self, hits: &mut Vec<Observation>) -> u64 {
        let (tid, mut lost) = (self.tid, 0);
        let was_full = self.output.ring.drain(|record| {
            lost += record.lost().unwrap_or(0);
            let Some((stamp, fields)) = record.sample() else { return };
            let registers = Registers::in_sample(fields);
            let blocks_signal = *(self.blocks_signal)
                .get_or_insert_with(|| proc::lists_signal(tid, "SigBlk", libc::SIGURG));
            let held = !blocks_signal && self.holding_addresses.contains(&registers.address);
            let hit =
                Position { address: registers.address, stack_pointer: registers.stack_pointer };
            let seen = (!self.duplicates.note_hit(hit)).then_some(Seen::Probe(registers));
            hits.push(Observation { time_ns: stamp.time_ns, tid, slept: false, held, seen });
        });
        lost.max(was_full.into())
    }

    /// Moving a breakpoint is much quicker than making one, and this happens twice a step.
    fn place(&mut self, trap: &Trap, unused: Option<PerfEvent>) -> io::Result<PerfEvent> {
        let description = match self.mechanism {
            Mechanism::Uprobes => trap.as_uprobe()?,
            Mechanism::Breakpoints { .. } => Event::breakpoint(trap.address),
        };
        let description = description.stamped().with_call_registers();
        let Some(moved) = unused else {
            let event = description.on_thread(self.tid)?;
            event.write_to(&self.output.holder)?;
            self.set_signal(trap, &event)?;
            return event.enabled();
        };
        self.set_signal(trap, &moved)?;
        description.in_place_of(&moved).map(|()| moved)
    }

    fn set_signal(&mut self, trap: &Trap, event: &PerfEvent) -> io::Result<()> {
        if trap.kind == ProbeKind::Pass && self.output.is_large == Some(true) {
            self.holding_addresses.remove(&trap.address);
            event.stop_signalling();
            return Ok(());
        }
        if !self.holds {
            return event.wake_at_each_hit();
        }
        self.holding_addresses.insert(trap.address);
        event.signal_each_hit(self.tid, libc::SIGURG)
    }
}

impl Drop for ThreadTraps {
    fn drop(&mut self) {
        let _ = self.set(&[]);
    }
}

impl Output {
    fn open(tid: u32, bytes: usize) -> io::Result<Self> {
        let holder = Event::dummy().stamped().on_thread(tid)?;
        let is_large = LARGE_RING_BYTES.contains(&bytes).then_some(true);
        Ok(Self { ring: holder.ring(bytes)?, holder, is_large })
    }

    fn large(tid: u32) -> Option<Self> {
        LARGE_RING_BYTES.iter().find_map(|&bytes| Self::open(tid, bytes).ok())
    }

    /// A medium ring if that leaves room for a large one, and so for many small ones; else small.
    fn modest(tid: u32) -> io::Result<Self> {
        let medium = Self::large(tid).and_then(|_room| Self::open(tid, MEDIUM_RING_BYTES).ok());
        medium.map_or_else(|| Self::open(tid, SMALL_RING_BYTES), Ok)
    }
}
