//! What each event says of how time was spent.

use std::ops::Range;

use faultscope_trace::{CpuTime, Event, EventKind, WaitKind, Work};

use crate::measure::{layout::length, stall::StallClock};

/// The raw sums behind a time account.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeSums {
    /// These five are wall time.
    pub storage_ns: u64,
    pub swap_ns: u64,
    pub device_ns: u64,
    pub held_ns: u64,
    /// The most that may have been spent waiting for a request.
    pub pause_ns: u64,
    /// The rest are summed over the threads.
    pub fault_ns: u64,
    pub weights_ns: u64,
    pub heap_ns: u64,
    pub spinning_ns: u64,
    pub other_sampled_ns: u64,
    pub cpu: Option<CpuTime>,
}

pub enum Spent {
    /// Times that no earlier wait has covered.
    Waiting { times: Vec<Range<u64>>, is_for_swap: bool },
    /// Time on a CPU, which ended with the event.
    Working(TimeSums),
}

pub struct Spending {
    waits: StallClock,
}

impl Spending {
    pub fn new(remembered_waits: usize) -> Self {
        Self { waits: StallClock::remembering(remembered_waits) }
    }

    pub fn of(&mut self, &Event { time_ns, ref kind }: &Event) -> Option<Spent> {
        let (duration_ns, has_waited, is_for_swap) = match kind {
            // The engine's own code comes from storage too.
            EventKind::Fault(fault) => (
                fault.latency_ns?,
                fault.major || (fault.blocked && fault.place.is_some()),
                fault.swapped,
            ),
            // A direct read always waits for storage, whether or not its sleep was seen.
            EventKind::Wait(wait) => {
                (wait.duration_ns, wait.blocked || wait.kind == WaitKind::DirectRead, false)
            }
            EventKind::Cpu(sample) => {
                let mut sums = TimeSums::default();
                *match sample.work {
                    Work::Weights(_) => &mut sums.weights_ns,
                    Work::Heap { .. } => &mut sums.heap_ns,
                    Work::Spinning => &mut sums.spinning_ns,
                    Work::Other => &mut sums.other_sampled_ns,
                } = sample.period_ns;
                return Some(Spent::Working(sums));
            }
            EventKind::Inserted(_) | EventKind::Evicted(_) | EventKind::Fact(_) => return None,
        };
        Some(match has_waited {
            true => Spent::Waiting {
                times: self.waits.claim(time_ns.saturating_sub(duration_ns)..time_ns),
                is_for_swap,
            },
            false => Spent::Working(TimeSums { fault_ns: duration_ns, ..TimeSums::default() }),
        })
    }
}

impl Spent {
    pub fn sums(&self) -> TimeSums {
        match self {
            Self::Waiting { times, is_for_swap } => {
                TimeSums::of_wait(times.iter().map(length).sum(), *is_for_swap)
            }
            Self::Working(sums) => *sums,
        }
    }
}

impl TimeSums {
    pub fn of_wait(duration_ns: u64, is_for_swap: bool) -> Self {
        let (storage_ns, swap_ns) = if is_for_swap { (0, duration_ns) } else { (duration_ns, 0) };
        Self { storage_ns, swap_ns, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        for (sum, more) in self.figures().into_iter().zip({ *other }.figures()) {
            *sum = sum.saturating_add(*more);
        }
        self.cpu = self.cpu.into_iter().chain(other.cpu).reduce(CpuTime::plus);
    }

    pub fn share(mut self, share: f64) -> Self {
        self.figures().into_iter().for_each(|figure| *figure = (*figure as f64 * share) as u64);
        Self { cpu: self.cpu.map(|time| time.share(share)), ..self }
    }

    fn figures(&mut self) -> [&mut u64; 10] {
        let Self {
            storage_ns,
            swap_ns,
            device_ns,
            held_ns,
            pause_ns,
            fault_ns,
            weights_ns,
            heap_ns,
            spinning_ns,
            other_sampled_ns,
            cpu: _,
        } = self;
        [
            storage_ns,
            swap_ns,
            device_ns,
            held_ns,
            pause_ns,
            fault_ns,
            weights_ns,
            heap_ns,
            spinning_ns,
            other_sampled_ns,
        ]
    }
}
