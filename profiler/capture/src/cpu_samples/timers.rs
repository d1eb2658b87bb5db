//! The perf events that interrupt a running thread and copy its registers. They count the thread's
//! own CPU time, so a thread that sleeps is never sampled.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    os::fd::BorrowedFd,
};

use faultscope_sys::{
    clock::now_ns,
    perf_event::{Event, GeneralRegisters, PerfEvent, Stamp},
    proc,
};

use super::pace::Periods;
use crate::backend::Rings;

/// Half a second of samples or more. An ordinary user may be allowed less.
const RING_BYTES: usize = 256 << 10;
/// The part of the limit on locked memory that is left for the probes' rings.
const RESERVED_BYTES: usize = 256 << 10;
/// The timer that runs only while samples are dense.
const DENSE_TIMER: u8 = 2;
/// Bounds the listings of a process's threads, since it may create them continuously.
const MAX_LISTINGS: usize = 4;
/// The threads that ended are not known, so all are forgotten when there are this many.
const MAX_THREADS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct RawSample {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub timer: u8,
    pub period_ns: u64,
    pub registers: GeneralRegisters,
}

struct Timer {
    event: PerfEvent,
    number: u8,
    /// The thread on which it was opened. Threads that this one makes inherit it.
    opened_on: u32,
}

pub struct Timers {
    rings: Rings,
    /// By the event's id.
    timers: HashMap<u64, Timer>,
    /// Chosen when the first process is sampled.
    periods: Option<Periods>,
    is_dense: bool,
    /// When the rate last changed. Earlier samples may still be in the rings.
    changed_ns: u64,
    /// By thread: whose timers count for it. One that was made while they were being opened has
    /// both its creator's and its own.
    owners: HashMap<u32, u32>,
}

impl Timers {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            rings: Rings::up_to(RING_BYTES, &[RESERVED_BYTES])?,
            timers: HashMap::new(),
            periods: None,
            is_dense: true,
            changed_ns: 0,
            owners: HashMap::new(),
        })
    }

    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.rings.wakeup_fd()
    }

    /// Covers the threads and processes that `pid` makes from now on, too.
    pub fn start(&mut self, pid: u32, choose_periods: impl FnOnce() -> Periods) -> io::Result<()> {
        let periods_ns = self.periods.get_or_insert_with(choose_periods).of_timers();
        let mut started = HashSet::new();
        for _ in 0..MAX_LISTINGS {
            let new = Vec::from_iter(
                proc::numbers(pid, "task").into_iter().filter(|&tid| started.insert(tid)),
            );
            if new.is_empty() {
                break;
            }
            for tid in new {
                match self.start_thread(tid, &periods_ns) {
                    Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Only an event that is bound to a CPU can both share a ring and be inherited.
    fn start_thread(&mut self, tid: u32, periods_ns: &[u64]) -> io::Result<()> {
        for (cpu, ring) in self.rings.outputs() {
            for (number, &period_ns) in (0..).zip(periods_ns) {
                let event = sampling(period_ns).inherited().on_cpu(Some(tid), cpu)?;
                event.write_to(ring)?;
                if self.is_dense || number != DENSE_TIMER {
                    event.enable()?;
                }
                self.timers.insert(event.id()?, Timer { event, number, opened_on: tid });
            }
        }
        Ok(())
    }

    pub fn set_dense(&mut self, is_dense: bool) {
        if std::mem::replace(&mut self.is_dense, is_dense) != is_dense {
            self.changed_ns = now_ns();
            for Timer { event, .. } in
                self.timers.values().filter(|timer| timer.number == DENSE_TIMER)
            {
                // Enabling fails only for a dead event.
                if is_dense { drop(event.enable()) } else { event.disable() }
            }
        }
    }

    /// Returns how many samples did not fit in the rings.
    pub fn drain(&mut self, samples: &mut VecDeque<RawSample>) -> u64 {
        let Some(periods) = self.periods else { return 0 };
        if self.owners.len() > MAX_THREADS {
            self.owners.clear();
        }
        let mut lost = 0;
        self.rings.drain(|record| {
            lost += record.lost().unwrap_or(0);
            let Some((Stamp { event_id, pid, tid, time_ns }, fields)) = record.sample() else {
                return;
            };
            let Some((timer, registers)) =
                self.timers.get(&event_id).zip(GeneralRegisters::in_sample(fields))
            else {
                return;
            };
            if *self.owners.entry(tid).or_insert(timer.opened_on) == timer.opened_on {
                let was_dense = self.is_dense == (time_ns >= self.changed_ns);
                let period_ns = if was_dense { periods.dense_ns } else { periods.sparse_ns };
                samples.push_back(RawSample {
                    time_ns,
                    pid,
                    tid,
                    timer: timer.number,
                    period_ns,
                    registers,
                });
            }
        });
        lost
    }
}

fn sampling(period_ns: u64) -> Event {
    Event::thread_timer(period_ns).stamped().with_general_registers()
}

/// How long a sample takes from its thread, measured on this one. A timer costs a few microseconds
/// on real hardware, and ten times that on a virtual machine.
pub fn sample_cost_ns() -> u64 {
    const TRIAL_PERIOD_NS: u64 = 150_000;
    const TRIAL_SAMPLES: u64 = 12;
    /// A reading of the clock takes less than this, and a sample more.
    const SHORTEST_NS: u64 = 500;
    /// What is assumed if the trial fails.
    const DEAR_NS: u64 = 20_000;
    let trial = || {
        let event = sampling(TRIAL_PERIOD_NS).on_own_thread().ok()?;
        let (_ring, _event) = (event.ring(4096).ok()?, event.enabled().ok()?);
        let (began_ns, mut gaps_ns) = (now_ns(), Vec::new());
        let mut last_ns = began_ns;
        while last_ns < began_ns + TRIAL_SAMPLES * TRIAL_PERIOD_NS {
            let time_ns = now_ns();
            gaps_ns.extend(
                Some(time_ns - std::mem::replace(&mut last_ns, time_ns))
                    .filter(|&ns| ns > SHORTEST_NS),
            );
        }
        // The longest gaps are the samples. The very longest may have had another cause as well.
        gaps_ns.sort_unstable();
        gaps_ns.into_iter().nth_back(TRIAL_SAMPLES as usize * 2 / 3)
    };
    trial().unwrap_or(DEAR_NS)
}
