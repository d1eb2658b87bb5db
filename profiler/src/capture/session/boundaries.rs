//! Phase boundaries, and the working-set samples that go with them.

use std::ops::Range;

use super::Session;
use crate::{
    capture::{
        backend::{Registers, Urgency, calls},
        clock::now_ns,
        memory,
        phases::{
            probes::{Role, Tools},
            tracker::{Cue, Order},
        },
        sampler,
        target::counters,
    },
    trace::{Extent, Fact, KernelCounts, MappingSample, Memory, PhaseSource, Sample, SampleKind},
};

const MEMORY_EVERY_NS: u64 = 200_000_000;
pub const EVERYWHERE: Range<u64> = 0..u64::MAX;

impl Session {
    /// A cue from outside the ring, which may still hold what came before it.
    pub fn outside_cue(&mut self, source: PhaseSource, cue: Cue) {
        let since_ns = now_ns();
        self.drain_with(if matches!(cue, Cue::Step { .. }) {
            Urgency::IfActive
        } else {
            Urgency::Now
        });
        self.cue(since_ns, source, cue);
        if source == PhaseSource::Markers {
            self.wait_until_emptied();
            self.held_ns += now_ns() - since_ns;
        }
    }

    pub(super) fn probe_hit(
        &mut self,
        time_ns: u64,
        tid: u32,
        registers: &Registers,
    ) -> Option<()> {
        let pid = self.threads.get(&tid)?.pid;
        match self.probes.role_at(pid, registers.address)? {
            Role::Unmap => self.before_unmap(tid, &registers.arguments),
            Role::Return => self.cue(time_ns, PhaseSource::Uprobes, Cue::Returned),
            Role::Recipe(index) => {
                let cues = self.probes.recipe(index).cues(tid, registers);
                if self.probes.recipe(index).step_ends_on_return() {
                    let tools = Tools { backend: &mut *self.backend, recorder: &mut self.recorder };
                    self.probes.watch_return(pid, tid, registers, tools);
                }
                cues.into_iter().for_each(|cue| self.cue(time_ns, PhaseSource::Uprobes, cue));
            }
        }
        Some(())
    }

    fn cue(&mut self, time_ns: u64, source: PhaseSource, cue: Cue) {
        // An engine frees its buffers before it unmaps its model, so the last sample misses them.
        let is_step = matches!(cue, Cue::Step { .. });
        let orders = self.tracker.cue(time_ns, source, cue);
        if is_step && time_ns > self.memory_read_ns + MEMORY_EVERY_NS {
            self.record_memory();
        }
        let ends_span = orders.contains(&Order::Sample);
        self.carry_out(orders, time_ns, source != PhaseSource::Output);
        if ends_span {
            self.empty_all_mappings();
        }
    }

    pub(super) fn end_last_span(&mut self, time_ns: u64) {
        let orders = self.tracker.finish(time_ns);
        // Nothing follows the last sample, so a target that runs on cannot make it miss a page.
        self.carry_out(orders, time_ns, true);
    }

    fn carry_out(&mut self, orders: Vec<Order>, cue_ns: u64, held: bool) {
        for order in orders {
            match order {
                Order::Sample => {
                    self.catch_up();
                    self.sample_all(SampleKind::Boundary, held);
                    self.record_counters();
                    self.record_memory();
                    self.record_waiting();
                }
                Order::Now(fact) if held => self.recorder.fact(fact),
                Order::Now(fact) => self.recorder.event(cue_ns, fact),
                Order::At(time_ns, fact) => self.recorder.event(time_ns, fact),
            }
        }
    }

    /// Learns what happened out of sight during the span that is ending.
    fn catch_up(&mut self) {
        let unseen = self.processes.iter().filter(|(pid, _)| self.is_out_of_sight(**pid));
        for tid in
            Vec::from_iter(unseen.filter_map(|(_, process)| process.running.iter().min().copied()))
        {
            self.survey(tid);
        }
        self.end_rests();
        if !self.follows {
            let models = Vec::from_iter(self.models.ids().map(|file| Extent::new(file, 0..0)));
            self.unsampled(&models, "reads and unmaps are not seen without ptrace");
        }
    }

    /// A process's counters take in those of each child that it waits for.
    pub(super) fn record_counters(&mut self) {
        let running = self.processes.keys().filter_map(|&pid| counters::of_running(pid));
        let all = running.chain(self.root_end.map(|(_, rusage)| rusage)).map(KernelCounts::from);
        if let Some(counts) = all.reduce(KernelCounts::plus) {
            self.recorder.fact(Fact::KernelCounts(counts));
        }
    }

    pub fn record_memory(&mut self) {
        self.memory_read_ns = now_ns();
        // A process whose last thread is exiting still has its memory.
        let tids =
            self.processes.iter().map(|(pid, process)| process.running.iter().min().unwrap_or(pid));
        if let Some(target) = tids.filter_map(|&tid| memory::of_process(tid)).reduce(Memory::plus) {
            let threads = self.processes.values().map(|process| process.running.len() as u32).max();
            self.recorder.fact(Fact::Memory { target, system: memory::of_system(), threads });
        }
    }

    /// Charges the holds so far, those under way too, to the span that is ending.
    fn record_waiting(&mut self) {
        let now_ns = now_ns();
        let under_way = self
            .holds
            .values_mut()
            .map(|since_ns| now_ns.saturating_sub(std::mem::replace(since_ns, now_ns)));
        let duration_ns = under_way.sum::<u64>() + std::mem::take(&mut self.held_ns);
        self.recorder.event(now_ns, Fact::Held { duration_ns });
    }

    pub(super) fn describe_sampling(&mut self) {
        if !self.samples_working_set {
            self.recorder.unmeasured(&["working_set_bytes"], "--working-set is off");
        } else if let Some(effect) = sampler::side_effect() {
            self.recorder.warn(effect.to_owned());
        }
        if self.samples_pages {
            self.recorder.fact(Fact::SamplesPages);
            self.recorder.warn(
                "--working-set pages maps each page anew in each phase, which adds minor faults"
                    .to_owned(),
            );
        }
    }

    /// Makes sure that the process is sampled before it unmaps a model.
    pub(super) fn guard_mappings(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| self.samples_working_set) {
            let tools = Tools { backend: &mut *self.backend, recorder: &mut self.recorder };
            process.unmaps_unseen = !self.steps_calls && !self.probes.watch_unmap(pid, tools);
        }
    }

    /// `arguments` are `munmap`'s.
    pub(super) fn before_unmap(&mut self, tid: u32, arguments: &[u64; 6]) {
        self.sample_one(tid, &calls::pages(arguments[0], arguments[1], procfs::page_size()));
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.unmap_sampled = true;
        }
    }

    /// Samples mappings that are about to go.
    pub(super) fn sample_one(&mut self, tid: u32, addresses: &Range<u64>) {
        let mappings = self.sample_through(tid, addresses);
        if !mappings.is_empty() {
            self.record_memory();
            self.recorder.fact(Fact::Sample(Sample {
                kind: SampleKind::Interim,
                held: true,
                mappings,
            }));
        }
    }

    pub(super) fn sample_all(&mut self, kind: SampleKind, held: bool) {
        if !self.samples_working_set {
            return;
        }
        let with_models = self.processes.values().filter(|process| process.space.hull().is_some());
        let tids: Vec<u32> =
            with_models.filter_map(|process| process.running.iter().min().copied()).collect();
        let mappings = tids.iter().flat_map(|&tid| self.sample_through(tid, &EVERYWHERE)).collect();
        self.recorder.fact(Fact::Sample(Sample { kind, held, mappings }));
        for tid in tids {
            if let Err(error) = sampler::clear(tid)
                && error.kind() != std::io::ErrorKind::NotFound
                && error.raw_os_error() != Some(libc::ESRCH)
            {
                let reason = format!("the accessed bits could not be cleared: {error}");
                self.recorder.unmeasured(&["working_set_bytes"], &reason);
            }
        }
    }

    fn sample_through(&mut self, tid: u32, addresses: &Range<u64>) -> Vec<MappingSample> {
        let pid = self.threads.get(&tid).map_or(tid, |thread| thread.pid);
        let Some(process) = self.processes.get(&pid) else { return Vec::new() };
        let extents = process.space.extents(addresses);
        if extents.is_empty() || !self.samples_working_set {
            return Vec::new();
        }
        sampler::sample(pid, tid, &process.space, addresses).unwrap_or_else(|error| {
            self.unsampled(&extents, &format!("the page tables could not be read: {error}"));
            Vec::new()
        })
    }

    pub(super) fn unsampled(&mut self, extents: &[Extent], reason: &str) {
        for extent in extents.iter().filter(|_| self.samples_working_set) {
            self.recorder.fact(Fact::Unsampled { file: extent.file, reason: reason.to_owned() });
        }
    }
}
