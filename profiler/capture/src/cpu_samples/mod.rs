//! Samples the registers of the target's threads, to see which weights they compute on. A CPU that
//! multiplies by a weight has its address in a register, whatever the engine and its symbols.

mod heap;
pub mod memory_speed;
mod pace;
mod placer;
mod timers;
mod work_start;

use std::{
    collections::{HashSet, VecDeque},
    os::fd::BorrowedFd,
};

use faultscope_host::options::SampleRate;
use faultscope_phases::Tracker;
use faultscope_trace::{CpuSample, EventKind, Fact, Signal, Work};
use pace::{Demand, Periods};
use placer::Placer;
use timers::{RawSample, Timers};
use work_start::WorkStart;

use crate::{copies::Copies, recorder::Recorder, scene::Scene};

pub struct CpuSampler {
    rate: SampleRate,
    /// `None` if sampling is off, or was refused.
    timers: Option<Timers>,
    /// The processes whose threads have timers, of their own or inherited.
    sampled: HashSet<u32>,
    /// The oldest first.
    unplaced: VecDeque<RawSample>,
    pub placer: Placer,
    demand: Demand,
    pub work_start: WorkStart,
    has_seen_weights: bool,
}

impl CpuSampler {
    pub fn new(rate: SampleRate, recorder: &mut Recorder) -> Self {
        let timers = match rate {
            SampleRate::Never => Err("registers were not sampled; see --sample-rate".to_owned()),
            _ => Timers::open().map_err(|error| refusal(&error)),
        };
        Self {
            rate,
            timers: timers.inspect_err(|reason| recorder.missing(Signal::Registers, reason)).ok(),
            sampled: HashSet::new(),
            unplaced: VecDeque::new(),
            placer: Placer::default(),
            demand: Demand::default(),
            work_start: WorkStart::default(),
            has_seen_weights: false,
        }
    }

    pub fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        self.timers.as_ref().map(Timers::wakeup_fd)
    }

    /// Begins to sample a process that has a model. `is_late` says that it had run before the trace.
    pub fn watch(&mut self, pid: u32, is_late: bool, scene: &mut Scene) {
        let Some(timers) = &mut self.timers else { return };
        self.placer.watch(pid, is_late, &scene.models);
        if self.sampled.insert(pid) {
            let periods = || {
                Periods::choose(self.rate, timers::sample_cost_ns, scene.models.smallest_bytes())
            };
            if let Err(error) = timers.start(pid, periods) {
                scene.recorder.missing(Signal::Registers, &refusal(&error));
            }
        }
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        if self.sampled.contains(&parent) {
            self.sampled.insert(child);
            self.placer.forked(parent, child);
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.sampled.remove(&pid);
    }

    /// Makes the samples taken so far available to `record_until`.
    pub fn collect(&mut self, scene: &mut Scene) {
        let Some(timers) = &mut self.timers else { return };
        let known = self.unplaced.len();
        let lost = timers.drain(&mut self.unplaced);
        for sample in self.unplaced.range(known..) {
            self.placer.preview(sample);
        }
        self.unplaced.make_contiguous().sort_by_key(|sample| sample.time_ns);
        // Only a count of steps suffers from a gap; shares of time do not.
        if lost > 0 && self.demand.wants_dense() {
            scene
                .recorder
                .fact(Fact::Lost { cause: "register samples: ring full".to_owned(), count: lost });
        }
    }

    /// Must be called before anything that happened later changes the target's mappings or phases.
    pub fn record_until(
        &mut self,
        time_ns: u64,
        copies: &Copies,
        tracker: &Tracker,
        scene: &mut Scene,
    ) {
        while let Some(raw) = self.unplaced.pop_front_if(|sample| sample.time_ns <= time_ns) {
            let RawSample { time_ns, pid, tid, timer, period_ns, .. } = raw;
            let known_place = |address| {
                scene.table.space(pid)?.place(address).or_else(|| copies.place(pid, address))
            };
            let work = self.placer.work_of(&raw, known_place);
            let sample = CpuSample { tid, period_ns, timer, work };
            self.has_seen_weights |= matches!(work, Work::Weights(_) | Work::Heap { .. });
            self.demand.observe(work, tracker.is_in_known_work());
            if tracker.awaits_scan() {
                self.work_start.observe(time_ns, &sample, scene.models.smallest_bytes());
            }
            scene.recorder.event(time_ns, EventKind::Cpu(sample));
        }
    }

    /// Samples more often, or less, if the run now calls for that.
    pub fn adjust_rate(&mut self) {
        if let Some(timers) = self.timers.as_mut().filter(|_| self.rate == SampleRate::Auto) {
            timers.set_dense(self.demand.wants_dense());
        }
    }

    /// Returns whether any thread was seen to work on weights.
    pub fn stop(&mut self) -> bool {
        self.timers = None;
        self.has_seen_weights
    }
}

fn refusal(error: &std::io::Error) -> String {
    format!("registers cannot be sampled here ({error}); `faultscope doctor` says what is allowed")
}
