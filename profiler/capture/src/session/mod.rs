//! Passes each event to the parts of a recording, in the right order.
//!
//! The parts own the state and the rules. `observations` handles the kernel's events, `files` the
//! models and code, `boundaries` the tracker's decisions, `lives` the creation and exit of threads,
//! and `stops` the ptrace stops.

mod boundaries;
mod files;
mod lives;
mod observations;
mod root;
mod stops;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use faultscope_host::options::WorkingSet;
use faultscope_phases::PhaseRole;
use faultscope_sys::{
    clock::{cpu_ns, now_ns},
    scheduling,
};
use faultscope_text::units::count;
use faultscope_trace::{Fact, NO_MODEL, Outcome, SampleKind};
pub use root::Root;

use crate::{
    backend::Urgency,
    contact::{Contact, Tether},
    cpu_samples::memory_speed,
    faults::FaultExplainer,
    gauges::{self, Gauges},
    phase_finder::PhaseFinder,
    recorder::Recorder,
    scene::Scene,
    scout::{self, SamplePace, Scout},
    working_sets::WorkingSets,
};

/// Bounds the /proc scans on attaching, since a process may create threads continuously.
const MAX_SCANS: usize = 16;

pub struct Session {
    pub root: Root,
    pub scene: Scene,
    pub tether: Tether,
    pub scout: Scout,
    pub phases: PhaseFinder,
    pub gauges: Gauges,
    sets: WorkingSets,
    faults: FaultExplainer,
}

impl Session {
    pub fn new(
        root: Root,
        contact: Contact,
        scout: Scout,
        mut scene: Scene,
        phases: PhaseFinder,
        working_set: WorkingSet,
        wants_stacks: bool,
    ) -> Self {
        let sets = WorkingSets::new(working_set, contact.stops_at_calls(), &mut scene.recorder);
        let faults = FaultExplainer::new(wants_stacks, &mut scene);
        let (tether, gauges) = (Tether::new(contact), Gauges::default());
        Self { root, scene, tether, scout, phases, gauges, sets, faults }
    }

    /// Starts tracing a launched process before its exec, or a running one and its descendants.
    pub fn begin(&mut self) -> Result<()> {
        let (pid, is_launched) = (self.root.pid, self.root.is_launched);
        let subject = if is_launched { "command" } else { "process" };
        self.add_thread(pid, pid, false)
            .with_context(|| format!("cannot watch the {subject}'s faults"))?;
        if !is_launched {
            self.take_baseline();
        }
        self.scout.fallback.begin_span(now_ns());
        gauges::record_kernel_counts(self.root.final_counters(), &mut self.scene);
        match self.tether.contact {
            Contact::Following(_) => self.tether.interrupt(self.scene.table.tids()),
            Contact::Trailing => self.begin_trailing(),
            Contact::Catching(_) => scheduling::hasten_this_thread(),
            Contact::Passive => {}
        }
        if !is_launched {
            self.sets.emptier.want_all(&self.tether, &mut self.scene);
        }
        Ok(())
    }

    /// Finds a running process's threads and files, and takes a baseline of its counters.
    fn take_baseline(&mut self) {
        // A watched thread's new threads are reported; any others need another scan.
        for _ in 0..MAX_SCANS {
            if self.has_change_events() {
                self.drain();
            }
            if self.add_unknown_threads() == 0 {
                break;
            }
        }
        self.scene.table.pids().into_iter().for_each(|pid| self.survey(pid));
        // It may have read a model that was named, and closed it since.
        if !self.scene.models.is_empty()
            && !self.scene.table.pids().into_iter().any(|pid| self.scene.table.has_models(pid))
        {
            self.sample_registers(self.root.pid);
        }
        // An attached process's exit code can be read only from its call of `_Exit`.
        self.trap_teardown(self.root.pid);
        self.sets.mappings.sample_all(SampleKind::Baseline, false, &mut self.scene);
        self.gauges.cpu.begin(&self.scene.table);
    }

    fn begin_trailing(&mut self) {
        self.scout.reads.begin(&self.scene.table);
        // A step can be held near its start only if this thread wakes quickly.
        scheduling::hasten_this_thread();
    }

    /// Whether eBPF or perf reports new threads and mappings.
    fn has_change_events(&self) -> bool {
        self.scene.backend.capabilities().sees_calls
            || (self.scout.changes.is_some() && !self.tether.contact.is_following())
    }

    /// Polls for the changes that no event reports.
    pub fn tick(&mut self) {
        match self.tether.contact.is_following() {
            true => self.end_escort_if_due(),
            false => self.poll(),
        }
        if self.gauges.cpu.is_due(now_ns()) {
            self.gauges.cpu.record(&mut self.scene);
        }
        self.check_activity();
        self.check_scan();
    }

    fn poll(&mut self) {
        self.tether.departure.repeat_requests();
        if self.scout.lookout.begin_poll(now_ns()) {
            if !self.has_change_events() {
                self.add_unknown_threads();
            }
            self.forget_ended_processes();
            for pid in self.scene.table.pids() {
                if self.scout.lookout.has_run(pid, cpu_ns(pid).unwrap_or(0)) {
                    self.poll_process(pid);
                }
            }
        }
        let total_ns = || self.scene.table.pids().into_iter().filter_map(cpu_ns).sum();
        if self.scout.fallback.is_due(now_ns(), total_ns) {
            self.take_fallback_sample();
        }
    }

    fn poll_process(&mut self, pid: u32) {
        let ended = scout::ended_threads(pid, &self.scene.table);
        if !ended.is_empty() {
            self.drain();
            ended.into_iter().for_each(|tid| self.thread_ended(tid));
        }
        if self.has_unseen_calls(pid) {
            self.catch_up_with(pid);
        }
    }

    /// Takes the sample to fall back on if the next unmap, or the exit, comes without a stop.
    pub fn take_fallback_sample(&mut self) {
        let since_ns = now_ns();
        self.sets.take_fallback_sample(self.phases.is_loading(), &mut self.scene);
        let pace = if self.tether.contact.stops_at_calls() {
            SamplePace::RARE
        } else {
            SamplePace::FREQUENT
        };
        self.scout.fallback.note_sample(since_ns..now_ns(), pace);
    }

    /// Checks for a peak, except while idle, when the regular readings are enough.
    pub fn watch_memory(&mut self) {
        if self.phases.role() != PhaseRole::Idle {
            self.gauges.memory.record_if_grown(&mut self.gauges.gpu, &mut self.scene);
        }
    }

    /// Whether `pid` is one of the target's processes.
    pub fn traces(&mut self, pid: u32) -> bool {
        if !self.tether.contact.is_following() && !self.scene.table.has_process(pid) {
            match self.has_change_events() {
                true => self.drain(),
                false => drop(self.add_unknown_threads()),
            }
        }
        self.scene.table.has_process(pid)
    }

    /// Whether the root process is gone, even if its exit status is unknown.
    pub fn is_over(&self) -> bool {
        !self.scene.table.has_process(self.root.pid)
    }

    /// Detaches from whatever still runs, and ends the trace.
    pub fn finish(mut self, outcome: Outcome) -> std::io::Result<()> {
        self.sets.emptier.stop();
        self.end_escort();
        self.forget_ended_processes();
        let Scene { backend, table, recorder, .. } = &mut self.scene;
        self.phases.probes.finish(recorder);
        table.pids().into_iter().for_each(|pid| backend.watch_process(pid, false));
        backend.stop();
        self.drain_with(Urgency::Now);
        self.record_samples_until(u64::MAX);
        let has_seen_weights = self.phases.sampler.stop();
        self.end_last_span();

        let Scene { table, models, recorder, .. } = &mut self.scene;
        self.gauges.locks.finish(recorder);
        models.record_changes(recorder);
        models.option_files.record(&models.discovery.engines, recorder);
        if models.is_empty() {
            recorder.warn(NO_MODEL.to_owned());
        }
        self.faults.finish(recorder);
        let survivors = table.pids();
        if !survivors.is_empty() && !table.has_process(self.root.pid) {
            recorder.warn(format!(
                "the target left {} running, which the trace does not follow further; keep the \
                 engine in the foreground, or attach to it with --pid",
                count(survivors.len() as u64, "background job")
            ));
        }
        self.gauges.record_losses(&mut self.scene);
        self.scene.recorder.take_side_facts();
        self.scene.recorder.fact(Fact::End(outcome));
        survivors.iter().for_each(|&pid| self.forget_process(pid));
        // The back end's rings are freed first, to make room for the buffer that is timed.
        let mut recorder = self.into_recorder();
        if has_seen_weights {
            // Dated 0, so that the time that this takes is no part of the run.
            recorder.event(0, memory_speed::measure(&survivors));
        }
        recorder.finish()
    }

    fn into_recorder(self) -> Recorder {
        self.scene.recorder
    }
}
