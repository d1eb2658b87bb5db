//! Handles the kernel's events: up to 100,000 faults and page-cache events a second, and syscalls.

use std::{iter::Peekable, ops::Range, vec::IntoIter};

use faultscope_sys::clock::now_ns;
use faultscope_trace::{EventKind, Extent, Fault, FileId};

use super::Session;
use crate::{
    backend::{Changes, Observation, Seen, Urgency, calls::Call},
    contact::Contact,
    phase_finder::PhaseFinder,
    probes::Caller,
    recorder::Movement,
    scene::Scene,
};

/// Bounds one drain, since a target can refill the ring as it is read. The ring holds fewer.
const MAX_DRAINED: usize = 1 << 18;

impl Session {
    /// Handles everything that the kernel had reported when this was called.
    pub fn drain(&mut self) {
        self.drain_with(Urgency::WhenDue);
    }

    pub(super) fn drain_with(&mut self, urgency: Urgency) {
        // Hits are taken first, so that the back end already has every event that preceded them.
        let mut hits = self.phases.probes.take_hits().into_iter().peekable();
        // Changes are handled only up to this time, so a thread's exit never overtakes its faults.
        let collected_ns = now_ns();
        self.scene.backend.collect(urgency);
        self.scout.changes.iter_mut().for_each(Changes::collect);
        self.phases.sampler.collect(&mut self.scene);
        for _ in 0..MAX_DRAINED {
            let Some(observation) = self.scene.backend.next() else { break };
            // What a poll finds is dated after faults that the back end has not given yet.
            let is_polled = observation.tid == 0;
            let time_ns =
                if is_polled { collected_ns.min(observation.time_ns) } else { observation.time_ns };
            self.observe_unheld_until(time_ns, &mut hits);
            self.observe(observation);
        }
        self.observe_unheld_until(collected_ns, &mut hits);
        hits.for_each(|hit| self.observe(hit));
        self.record_samples_until(collected_ns);
        if self.scout.changes.as_mut().is_some_and(Changes::take_loss) {
            self.add_unknown_threads();
            self.scene.table.pids().into_iter().for_each(|pid| self.catch_up_with(pid));
        }
        self.end_threadless_processes();
    }

    pub(super) fn record_samples_until(&mut self, time_ns: u64) {
        let PhaseFinder { sampler, tracker, .. } = &mut self.phases;
        sampler.record_until(time_ns, &self.sets.copies, tracker, &mut self.scene);
    }

    /// While trailing, merges changes and probe hits with the back end's events, in time order.
    fn observe_unheld_until(&mut self, time_ns: u64, hits: &mut Peekable<IntoIter<Observation>>) {
        while matches!(self.tether.contact, Contact::Trailing)
            && let Some(next) = self.scout.next_until(time_ns, hits)
        {
            self.observe(next);
        }
    }

    fn observe(
        &mut self,
        Observation { time_ns, tid, slept, held: asks_for_hold, seen }: Observation,
    ) {
        self.record_samples_until(time_ns);
        let Scene { table, recorder, .. } = &mut self.scene;
        let held = asks_for_hold && self.tether.begin_hold(tid, time_ns, recorder);
        let contact = &self.tether.contact;
        match seen {
            Some(Seen::Inserted { file, pages }) => {
                let extent = extent_of(file, pages);
                table.note_insertion(tid, time_ns, extent.length);
                recorder.page_cache(time_ns, Movement::Insertion, extent);
            }
            Some(Seen::Evicted { file, pages }) => {
                let extent = extent_of(file, pages);
                self.gauges.evictors.add(tid, extent.length, table);
                recorder.page_cache(time_ns, Movement::Eviction, extent);
            }
            Some(Seen::Evictor { name }) => self.gauges.evictors.name(tid, name, recorder),
            Some(Seen::Fault { start_ns, address, major, stack }) => {
                let latency_ns = start_ns.map(|start_ns| time_ns.saturating_sub(start_ns));
                let mut fault =
                    Fault { tid, latency_ns, major, blocked: slept, ..Fault::default() };
                let (copies, scene) = (&self.sets.copies, &mut self.scene);
                self.faults.explain(&mut fault, start_ns, address, stack, copies, scene);
                scene.recorder.event(time_ns, EventKind::Fault(fault));
                if let Some(pid) = scene
                    .table
                    .pid_of(tid)
                    .filter(|_| fault.place.is_none() && self.phases.is_loading())
                {
                    self.phases.sampler.placer.note_fault(pid, address);
                }
            }
            // The kernel programs request no hold for an exec that is of no interest.
            Some(Seen::Call { call: Call::Executed, .. }) if !contact.is_following() => {
                let may_matter = asks_for_hold || !contact.stops_at_calls();
                if let Some(pid) = table.pid_of(tid) {
                    self.execed(pid, tid, may_matter);
                }
            }
            Some(Seen::Call { start_ns, call })
                if contact.stops_at_calls() && held == asks_for_hold =>
            {
                self.follow_files(tid, |files| files.call(start_ns..time_ns, slept, call))
            }
            Some(Seen::Call { start_ns, call }) => {
                self.follow_late_call(tid, start_ns..time_ns, slept, call)
            }
            Some(Seen::ThreadBegan { pid, creator }) if table.pid_of(tid).is_none() => {
                if let Some(creator) = creator.filter(|_| pid != tid) {
                    self.phases.probes.note_clone(Caller { pid, tid: creator }, tid);
                }
                self.thread_began(pid, tid);
            }
            Some(Seen::ThreadEnded) => {
                // It may have made its last calls after this drain took the hits.
                let caller = table.pid_of(tid).map(|pid| Caller { pid, tid });
                let last_hits = caller.map(|caller| self.phases.probes.take_hits_of(caller));
                last_hits.into_iter().flatten().for_each(|hit| self.observe(hit));
                self.thread_exited(tid);
            }
            Some(Seen::Mapped { addresses, file }) => {
                self.follow_files(tid, |files| files.announced(addresses, file))
            }
            Some(Seen::Probe(registers)) => self.probe_hit(time_ns, tid, held, &registers),
            Some(Seen::ThreadBegan { .. }) | None => {}
        }
    }
}

fn extent_of(file: FileId, pages: Range<u64>) -> Extent {
    let page_size = procfs::page_size();
    Extent::new(file, pages.start * page_size..pages.end * page_size)
}
