//! Phase boundaries, and what is recorded at each.

use super::Session;
use crate::{
    capture::{
        backend::{Registers, Urgency},
        phases::{
            probes::{Role, Tools},
            tracker::{Cue, Order},
        },
    },
    sys::clock::now_ns,
    trace::{Extent, PhaseSource, SampleKind},
};

const MEMORY_EVERY_NS: u64 = 200_000_000;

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
}
