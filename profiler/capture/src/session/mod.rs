//! The order in which a recording's parts hear of each thing that the target does.
//!
//! The parts own the state and the rules. `observations` passes on what the kernel reports, `files`
//! what that shows of models and code, `boundaries` what the tracker decides, `lives` the births and
//! ends of threads, and `stops` what ptrace reports.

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
use faultscope_sys::{clock::now_ns, scheduling};
use faultscope_text::units::count;
use faultscope_trace::{Fact, NO_MODEL, Outcome, SampleKind};
pub use root::Root;

use crate::{
    backend::Urgency,
    contact::{Contact, Tether},
    faults::FaultExplainer,
    gauges::{self, Gauges, cpu_time},
    phase_finder::PhaseFinder,
    scene::Scene,
    scout::{self, SamplePace, Scout},
    working_sets::WorkingSets,
};

/// A process that makes threads without pause would be listed for ever.
const MOST_LISTINGS: usize = 16;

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
        mut scene: Scene,
        phases: PhaseFinder,
        working_set: WorkingSet,
        wants_stacks: bool,
    ) -> Self {
        let sets = WorkingSets::new(working_set, contact.keeps_up(), &mut scene.recorder);
        let faults = FaultExplainer::new(wants_stacks, &mut scene);
        let scout = Scout::new(!scene.backend.capabilities().sees_calls && !contact.is_passive());
        let (tether, gauges) = (Tether::new(contact), Gauges::default());
        Self { root, scene, tether, scout, phases, gauges, sets, faults }
    }

    /// Begins with a launched process that has not reached its exec, or with a running one and its
    /// descendants.
    pub fn begin(&mut self) -> Result<()> {
        let (pid, is_launched) = (self.root.pid, self.root.is_launched);
        let subject = if is_launched { "command" } else { "process" };
        self.add_thread(pid, pid, false)
            .with_context(|| format!("cannot watch the {subject}'s faults"))?;
        if !is_launched {
            self.take_stock();
        }
        self.scout.lookout.begin_span(now_ns());
        gauges::record_kernel_counts(None, &mut self.scene);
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

    /// Learns what a running process has, and sets aside what it has done so far.
    fn take_stock(&mut self) {
        // Threads born to a watched thread announce themselves; the rest need another listing.
        for _ in 0..MOST_LISTINGS {
            if self.hears_changes() {
                self.drain();
            }
            if self.add_relatives() == 0 {
                break;
            }
        }
        self.scene.table.pids().into_iter().for_each(|pid| self.survey(pid));
        // Its exit status can be had only as it exits.
        self.guard(self.root.pid);
        let Scene { table, recorder, .. } = &mut self.scene;
        self.sets.mappings.sample_all(SampleKind::Baseline, false, table, recorder);
        self.gauges.cpu.begin(table);
    }

    fn begin_trailing(&mut self) {
        self.scout.reads.begin(&self.scene.table);
        // How soon this thread wakes decides whether a step can still be held at its beginning.
        scheduling::hasten_this_thread();
    }

    /// Whether new threads and mappings are announced, other than by ptrace.
    fn hears_changes(&self) -> bool {
        self.scene.backend.capabilities().sees_calls
            || (self.scout.changes.is_some() && !self.tether.contact.is_following())
    }

    /// Polls for whatever nothing announces.
    pub fn tick(&mut self) {
        match self.tether.contact.is_following() {
            true => self.end_escort_if_due(),
            false => self.look_around(),
        }
        self.check_activity();
    }

    fn look_around(&mut self) {
        self.tether.departure.summon_again();
        if self.scout.lookout.takes_look(now_ns()) {
            if !self.hears_changes() {
                self.add_relatives();
            }
            self.forget_ended_processes();
            for pid in self.scene.table.pids() {
                if self.scout.lookout.has_run(pid, cpu_time::of_process(pid).unwrap_or(0)) {
                    self.look_into(pid);
                }
            }
        }
        let cpu_ns = || self.scene.table.pids().into_iter().filter_map(cpu_time::of_process).sum();
        if self.scout.lookout.wants_sample(now_ns(), cpu_ns) {
            self.sample_in_case();
        }
    }

    fn look_into(&mut self, pid: u32) {
        let ended = scout::ended_threads(pid, &self.scene.table);
        if !ended.is_empty() {
            self.drain();
            ended.into_iter().for_each(|tid| self.thread_ended(tid));
        }
        if !self.tether.contact.is_passive() {
            self.gauges.cpu.read_process(pid, &self.scene.table);
        }
        if self.has_unseen_calls(pid) {
            self.catch_up_with(pid);
        }
    }

    /// Nothing may announce the next unmap or the end, and then this sample has to do.
    pub fn sample_in_case(&mut self) {
        let since_ns = now_ns();
        self.sets.sample_in_case(self.phases.is_loading(), &mut self.scene);
        let pace =
            if self.tether.contact.keeps_up() { SamplePace::LOOSE } else { SamplePace::CLOSE };
        self.scout.lookout.note_sample(since_ns..now_ns(), pace);
    }

    /// For a server that waits, the regular readings of memory are enough.
    pub fn watch_heap(&mut self) {
        if self.phases.role() != PhaseRole::Idle {
            self.gauges.memory.record_if_grown(&self.scene.table, &mut self.scene.recorder);
        }
    }

    /// Whether `pid` is one of the target's processes.
    pub fn traces(&mut self, pid: u32) -> bool {
        if !self.tether.contact.is_following() && !self.scene.table.has_process(pid) {
            match self.hears_changes() {
                true => self.drain(),
                false => drop(self.add_relatives()),
            }
        }
        self.scene.table.has_process(pid)
    }

    /// Whether the root is gone, even if its status could not be had.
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
        self.end_last_span();

        let Scene { table, models, recorder, .. } = &mut self.scene;
        self.gauges.locks.finish(recorder);
        models.record_changes(recorder);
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
        survivors.into_iter().for_each(|pid| self.forget_process(pid));
        self.scene.recorder.finish()
    }
}
