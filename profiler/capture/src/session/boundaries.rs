//! Phase boundaries, and what is recorded at each.

use std::time::{Duration, Instant};

use faultscope_phases::{Action, Cue, PhaseRole, ggml};
use faultscope_sys::{clock::now_ns, ptrace};
use faultscope_trace::{CopyRoute, Extent, Fact, PhaseSource, SampleKind};

use super::Session;
use crate::{
    backend::{Registers, Urgency, calls},
    contact::{Contact, LateHold},
    probes::{Caller, Purpose},
    target::counters,
    totals,
};

/// For a thread to reach the stop at which its mappings are emptied.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
const WAITS_UNSEEN: &str = "the engine's waits for its GPU are not seen while it is not stopped, so \
                            its steps may have lasted longer than is shown; use sudo, or --ptrace";
const POLL_PAUSE: Duration = Duration::from_micros(50);

impl Session {
    /// A cue from a marker or from the output. The ring may still hold what came before it.
    pub fn announced_cue(&mut self, source: PhaseSource, cue: Cue) {
        let since_ns = now_ns();
        let is_step = matches!(cue, Cue::Step { .. } | Cue::Request(_));
        self.drain_with(if is_step { Urgency::IfActive } else { Urgency::Now });
        // The sender of a marker waits for its answer.
        let held = source == PhaseSource::Markers;
        self.cue(since_ns, source, held, cue);
        if held {
            self.wait_until_emptied();
            self.holds.add(since_ns..now_ns());
        }
    }

    /// Lets the tracker hear whether a probed engine works or waits.
    pub fn check_activity_if_due(&mut self) {
        let time_ns = now_ns();
        if self.probes.watches_engine() && self.activity.is_due(time_ns) {
            let prolonged = self.tracker.tick(time_ns);
            self.carry_out(prolonged, time_ns, false, false);
            let usage =
                Vec::from_iter(self.table.pids().into_iter().filter_map(counters::of_running));
            if let Some(cue) =
                self.activity.observe(time_ns, &usage, self.recorder.totals.loaded_bytes)
            {
                // If this pause turns out to be idle, its CPU time is not the working span's.
                if !self.contact.is_passive()
                    && matches!(cue, Cue::Busy { .. })
                    && self.tracker.is_between_steps()
                {
                    self.cpu.record(&self.table, &mut self.recorder);
                }
                // A target that is quiet touches no page while it is sampled.
                self.probed_cue(time_ns, matches!(cue, Cue::Quiet { .. }), cue);
            }
        }
    }

    /// Also records who has evicted since the last time, which the memory helps to explain.
    pub fn record_memory(&mut self) {
        self.evictors.record(&mut self.recorder);
        self.memory.record(&self.table, &mut self.recorder);
    }

    /// For a server that waits, the regular readings are enough.
    pub fn watch_heap(&mut self) {
        if PhaseRole::of(self.tracker.phase()) != PhaseRole::Idle {
            self.memory.record_if_grown(&self.table, &mut self.recorder);
        }
    }

    pub(super) fn record_kernel_counts(&mut self) {
        let ended = self.root.end.map(|(_, rusage)| rusage);
        totals::record_kernel_counts(&self.table, ended, &mut self.recorder);
    }

    pub(super) fn probe_hit(&mut self, time_ns: u64, tid: u32, held: bool, registers: &Registers) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        let caller = Caller { pid, tid };
        let is_at = |purpose| self.probes.has_function(pid, purpose, registers.address);
        // A thread that was not held has lost its mappings by now.
        match (is_at(Purpose::Unmap), is_at(Purpose::Exit), held) {
            (true, _, true) => return self.before_unmap(tid, &registers.arguments),
            (_, true, true) => return self.about_to_exit(caller, registers.arguments[0] as u8),
            (true, ..) | (_, true, _) => return,
            _ if is_at(Purpose::Route) => return self.record_route(time_ns, tid, registers),
            _ => {}
        }
        if let Some(function) = self.probes.section_function(pid, registers.address) {
            let cue = self.sections.called(tid, function, registers);
            return cue
                .into_iter()
                .for_each(|cue| self.cue(time_ns, PhaseSource::Markers, held, cue));
        }
        let cues = self.probes.cues(caller, registers, held);
        if cues.iter().any(|cue| matches!(cue, Cue::Step { .. })) {
            self.probes.note_step(pid, &mut self.recorder);
            let has_gpu = self.gpu.has_weights() || self.gpu.may_compute();
            if has_gpu && !self.contact.keeps_up() && self.probes.sees_waits_only_by_holding() {
                self.recorder.warn(WAITS_UNSEEN.to_owned());
            }
        }
        if let Some(transfer) = self.probes.take_transfer(pid) {
            if self.copies.transfer(caller, transfer, &self.table) == Some(CopyRoute::Device) {
                self.gpu.weights_uploaded();
                self.memory.gpu.reads_accounts = self.gpu.may_compute();
                self.memory.gpu.upload(caller, transfer.bytes);
            }
            self.note_news();
            return self.guard_copies(pid);
        }
        if held || self.contact.is_passive() {
            return self.follow_cues(time_ns, caller, held, cues);
        }
        // What the thread did while it was being stopped is dated after the boundary, as that is.
        let time_ns = time_ns.max(self.holds.last_end_ns());
        let ends_span = cues.iter().any(|cue| self.tracker.would_end_span(time_ns, cue));
        let hold =
            (ends_span && self.sampler.is_on()).then(|| LateHold::take(tid, time_ns)).flatten();
        let since_ns = now_ns();
        self.follow_cues(time_ns, caller, hold.is_some(), cues);
        if hold.is_some() {
            self.holds.add(since_ns..now_ns());
        }
    }

    fn follow_cues(&mut self, time_ns: u64, caller: Caller, held: bool, cues: Vec<Cue>) {
        // Placing a probe on the return can take milliseconds, which are no part of the call.
        let begins_call = cues.iter().any(|cue| matches!(cue, Cue::Step { .. } | Cue::WaitBegan));
        if begins_call {
            self.update_probes(caller);
        }
        let time_ns = if held && cues == [Cue::WaitBegan] { now_ns() } else { time_ns };
        let may_change_traps = !begins_call && (held || !cues.is_empty());
        cues.into_iter().for_each(|cue| self.probed_cue(time_ns, held, cue));
        if may_change_traps {
            self.update_probes(caller);
        }
    }

    fn record_route(&mut self, time_ns: u64, tid: u32, registers: &Registers) {
        let memory = |address, buffer: &mut [u8]| registers.read(tid, address, buffer);
        if ggml::is_first_thread(&registers.arguments, &memory) == Some(true)
            && let Some(route) = ggml::route(&registers.arguments, &memory)
        {
            self.recorder.event(time_ns, Fact::Routed(route));
        }
    }

    pub(super) fn probed_cue(&mut self, time_ns: u64, held: bool, cue: Cue) {
        if let Some(source) = self.probes.source() {
            self.cue(time_ns, source, held, cue);
        }
    }

    /// `arguments` are `munmap`'s.
    pub(super) fn before_unmap(&mut self, tid: u32, arguments: &[u64; 6]) {
        let addresses = calls::pages(arguments[0], arguments[1], procfs::page_size());
        let Self { copies, table, recorder, .. } = self;
        let frees_copies = table.pid_of(tid).is_some_and(|pid| {
            copies.sample_leaving(Caller { pid, tid }, &addresses, table, recorder)
        });
        let unmaps_model = self.sampler.before_unmap(tid, &addresses, table, recorder);
        if self.sampler.is_in_burst() {
            self.backend.hold_after_unmap(false);
        } else if frees_copies || unmaps_model {
            self.record_memory();
        }
    }

    pub(super) fn empty_all_mappings(&mut self) {
        let is_following = self.contact.is_following();
        self.emptier.want_all(is_following, &self.table, &self.holds, &mut self.recorder);
    }

    pub(super) fn end_last_span(&mut self, time_ns: u64) {
        let was_loading = self.is_loading();
        let actions = self.tracker.finish(time_ns);
        // Nothing follows the last sample, so a target that runs on cannot make it miss a page.
        self.carry_out(actions, time_ns, true, was_loading);
    }

    pub(super) fn is_loading(&self) -> bool {
        PhaseRole::of(self.tracker.phase()) == PhaseRole::Loading
    }

    /// Whether the process may have mapped or unmapped a model unseen.
    pub(super) fn is_out_of_sight(&self, pid: u32) -> bool {
        match self.contact.is_following() {
            true => self.syscall_stops.has_unseen_calls(pid),
            false => !self.backend.capabilities().sees_calls,
        }
    }

    /// `held` says that the target stands still until the cue has been handled.
    fn cue(&mut self, time_ns: u64, source: PhaseSource, held: bool, cue: Cue) {
        let is_step = matches!(cue, Cue::Step { .. });
        let was_loading = self.is_loading();
        self.tracker.set_device(self.memory.gpu.device());
        let actions = self.tracker.cue(time_ns, source, cue);
        if is_step {
            self.copies.note_step();
            self.memory.gpu.note_step();
        }
        // An engine frees its buffers before it unmaps its model, so the last sample misses them.
        if is_step && self.memory.is_due(time_ns) {
            self.record_memory();
        }
        let ends_span = actions.contains(&Action::EndSpan);
        self.carry_out(actions, time_ns, held, was_loading);
        if ends_span {
            self.backend.hold_after_unmap(self.is_loading());
            self.empty_all_mappings();
        }
    }

    fn carry_out(&mut self, actions: Vec<Action>, cue_ns: u64, held: bool, was_loading: bool) {
        for action in actions {
            match action {
                Action::EndSpan => self.end_span(held, was_loading),
                Action::Record(fact) if held => self.recorder.fact(fact),
                Action::Record(fact) => self.recorder.event(cue_ns, fact),
                Action::RecordAt(time_ns, fact) => self.recorder.event(time_ns, fact),
            }
        }
    }

    fn end_span(&mut self, held: bool, was_loading: bool) {
        self.catch_up();
        self.copies.end_span(was_loading, &self.table, &mut self.recorder);
        self.table.pids().into_iter().for_each(|pid| self.guard_copies(pid));
        if !self.contact.is_passive() {
            self.cpu.record(&self.table, &mut self.recorder);
        }
        self.sampler.sample_all(SampleKind::Boundary, held, &self.table, &mut self.recorder);
        self.backend.begin_span();
        self.lookout.begin_span(now_ns());
        self.unseen_reads.end_span();
        self.record_kernel_counts();
        self.record_memory();
        self.note_news();
        let time_ns = now_ns();
        self.recorder
            .event(time_ns, Fact::Held { duration_ns: self.holds.take_waiting_ns(time_ns) });
    }

    /// Learns what happened out of sight during the span that is ending.
    fn catch_up(&mut self) {
        self.settle_threadless_processes();
        for pid in self.table.pids() {
            if self.is_out_of_sight(pid) {
                self.catch_up_with(pid);
            }
        }
        match self.contact {
            Contact::Following(_) => {
                for tid in self.syscall_stops.recall_all() {
                    self.waits.look_at(tid);
                    ptrace::interrupt(tid);
                }
            }
            Contact::Passive => self.miss_reads("reads and unmaps are not seen with --passive"),
            Contact::Catching(_) | Contact::Trailing => {}
        }
    }

    pub(super) fn catch_up_with(&mut self, pid: u32) {
        let Some(tid) = self.table.running_threads(pid).next() else { return };
        self.survey(tid);
        if matches!(self.contact, Contact::Trailing)
            && self.unseen_reads.look(pid, &self.table)
            && !self.models.is_empty()
        {
            self.recorder.fact(Fact::CallsUnseen);
            self.miss_reads("the target read files while it was not stopped at its calls");
        }
    }

    fn miss_reads(&mut self, reason: &str) {
        let models = Vec::from_iter(self.models.ids().map(|file| Extent::new(file, 0..0)));
        self.sampler.missed(&models, reason, &mut self.recorder);
    }

    /// For a marker, whose sender goes on once it is answered.
    fn wait_until_emptied(&mut self) {
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.root.end.is_none() && self.emptier.is_waiting() {
            if Instant::now() > deadline {
                return self.emptier.give_up(&mut self.recorder);
            }
            std::thread::sleep(POLL_PAUSE);
            self.reap();
        }
    }
}
