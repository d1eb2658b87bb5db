//! Handles probe hits and other cues, and records the samples and totals at each phase boundary.

use std::time::{Duration, Instant};

use faultscope_phases::{Action, Cue, Transfer, ggml};
use faultscope_sys::clock::now_ns;
use faultscope_trace::{CopyRoute, Fact, PhaseSource, SampleKind};

use super::Session;
use crate::{
    backend::{Registers, Urgency},
    contact::{Contact, LateHold},
    gauges,
    phase_finder::PhaseFinder,
    probes::{Caller, Hit},
};

/// How long to wait for the stop at which a process's mappings are emptied.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const WAITS_UNSEEN: &str = "without ptrace the engine's waits for its GPU are not seen, so its \
                            steps may have lasted longer than shown; use sudo, or --ptrace";
const POLL_PAUSE: Duration = Duration::from_micros(50);

impl Session {
    /// Handles a cue from a marker or the output, after any earlier events still in the ring.
    pub fn announced_cue(&mut self, source: PhaseSource, cue: Cue) {
        let since_ns = now_ns();
        let is_step = matches!(cue, Cue::Step { .. } | Cue::Request(_));
        self.drain_with(if is_step { Urgency::IfActive } else { Urgency::Now });
        // The sender of a marker waits for its answer.
        let held = source == PhaseSource::Markers;
        self.cue(since_ns, source, held, cue);
        if held {
            self.wait_until_emptied();
            self.tether.holds.add(since_ns..now_ns());
        }
    }

    /// Tells the tracker whether a probed engine is busy or idle.
    pub(super) fn check_activity(&mut self) {
        let time_ns = now_ns();
        if !self.phases.is_activity_due(time_ns) {
            return;
        }
        let prolonged = self.phases.tracker.tick(time_ns);
        self.apply_actions(prolonged, time_ns, false, false);
        let Some(cue) = self.phases.read_activity(time_ns, &self.scene) else { return };
        // A quiet target touches no page while it is sampled, so it counts as held.
        self.probed_cue(time_ns, matches!(cue, Cue::Quiet { .. }), cue);
    }

    /// Sets the rate of the samples, and ends loading if they show that nothing else will.
    pub(super) fn check_scan(&mut self) {
        let PhaseFinder { sampler, tracker, .. } = &mut self.phases;
        sampler.adjust_rate();
        if tracker.awaits_scan()
            && sampler.work_start.has_come(|| self.sets.copies.may_exist(&self.scene.table))
        {
            let time_ns = now_ns();
            let actions = tracker.scan_began(time_ns);
            self.apply_actions(actions, time_ns, false, true);
            self.scene.backend.hold_after_unmap(false);
        }
    }

    pub(super) fn probe_hit(&mut self, time_ns: u64, tid: u32, held: bool, registers: &Registers) {
        let Some(pid) = self.scene.table.pid_of(tid) else { return };
        let caller = Caller { pid, tid };
        match self.phases.probes.hit(caller, registers, held, &mut self.scene.recorder) {
            Hit::Unmap if held => self.before_unmap(tid, &registers.arguments),
            Hit::Exit if held => self.about_to_exit(caller, registers.arguments[0] as u8),
            // If the thread was not held, its mappings are already gone.
            Hit::Unmap | Hit::Exit => {}
            Hit::Route => {
                let memory = |address, buffer: &mut [u8]| registers.read(tid, address, buffer);
                if ggml::is_first_thread(&registers.arguments, &memory) == Some(true)
                    && let Some(route) = ggml::route(&registers.arguments, &memory)
                {
                    self.scene.recorder.event(time_ns, Fact::Routed(route));
                }
            }
            Hit::Section(function) => {
                if let Some(cue) = self.phases.sections.called(tid, function, registers) {
                    self.cue(time_ns, PhaseSource::Markers, held, cue);
                }
            }
            Hit::Copy(transfer) => self.copying(caller, transfer),
            Hit::Cues(cues) => self.engine_called(time_ns, caller, held, cues),
        }
    }

    fn copying(&mut self, caller: Caller, transfer: Transfer) {
        if self.sets.copies.transfer(caller, transfer, &self.scene.table) == Some(CopyRoute::Device)
        {
            self.gauges.gpu.upload(caller, transfer.bytes);
        }
        self.tether.note_progress();
        self.watch_copies(caller.pid);
    }

    fn engine_called(&mut self, time_ns: u64, caller: Caller, held: bool, cues: Vec<Cue>) {
        let gpu = &self.gauges.gpu.usage;
        if cues.iter().any(|cue| matches!(cue, Cue::Step { .. }))
            && (gpu.has_weights() || gpu.may_compute())
            && !self.tether.contact.stops_at_calls()
            && self.phases.probes.sees_waits_only_by_holding()
        {
            self.scene.recorder.warn(WAITS_UNSEEN.to_owned());
        }
        if held || self.tether.contact.is_passive() {
            return self.apply_cues(time_ns, caller, held, cues);
        }
        // A held boundary is dated during its hold, so hits from before the stop move after it.
        let time_ns = time_ns.max(self.tether.holds.last_end_ns());
        let ends_span = cues.iter().any(|cue| self.phases.tracker.would_end_span(time_ns, cue));
        let needs_hold = ends_span && self.sets.mappings.is_on();
        let hold = needs_hold.then(|| LateHold::take(caller.tid, time_ns)).flatten();
        let since_ns = now_ns();
        self.apply_cues(time_ns, caller, hold.is_some(), cues);
        if hold.is_some() {
            self.tether.holds.add(since_ns..now_ns());
        }
    }

    fn apply_cues(&mut self, time_ns: u64, caller: Caller, held: bool, cues: Vec<Cue>) {
        // Probing the return address can take milliseconds, which must not count as call time.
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

    pub(super) fn probed_cue(&mut self, time_ns: u64, held: bool, cue: Cue) {
        if let Some(source) = self.phases.probes.source() {
            self.cue(time_ns, source, held, cue);
        }
    }

    pub(super) fn before_unmap(&mut self, tid: u32, arguments: &[u64; 6]) {
        if self.sets.before_unmap(tid, arguments, &mut self.scene) {
            self.gauges.record_memory(&mut self.scene);
        }
    }

    pub(super) fn end_last_span(&mut self) {
        let (time_ns, was_loading) = (now_ns(), self.phases.is_loading());
        let actions = self.phases.tracker.finish(time_ns);
        // The last sample counts as held: no span follows that could lose a page to it.
        self.apply_actions(actions, time_ns, true, was_loading);
    }

    /// `held` means that the target stays stopped until the cue has been handled.
    fn cue(&mut self, time_ns: u64, source: PhaseSource, held: bool, cue: Cue) {
        let (is_step, was_loading) = (matches!(cue, Cue::Step { .. }), self.phases.is_loading());
        self.phases.tracker.set_device(self.gauges.gpu.device());
        let actions = self.phases.tracker.cue(time_ns, source, cue);
        if is_step {
            self.sets.copies.note_step();
            self.gauges.gpu.note_step();
        }
        // An engine frees its buffers before it unmaps its model, so the last sample misses them.
        if is_step && self.gauges.memory.is_due(time_ns) {
            self.gauges.record_memory(&mut self.scene);
        }
        let ends_span = actions.contains(&Action::EndSpan);
        self.apply_actions(actions, time_ns, held, was_loading);
        if ends_span {
            self.scene.backend.hold_after_unmap(self.phases.is_loading());
            self.sets.emptier.want_all(&self.tether, &mut self.scene);
        }
    }

    fn apply_actions(&mut self, actions: Vec<Action>, cue_ns: u64, held: bool, was_loading: bool) {
        for action in actions {
            match action {
                Action::EndSpan => self.end_span(held, was_loading),
                Action::Record(fact) if held => self.scene.recorder.fact(fact),
                Action::Record(fact) => self.scene.recorder.event(cue_ns, fact),
                Action::RecordAt(time_ns, fact) => self.scene.recorder.event(time_ns, fact),
            }
        }
    }

    fn end_span(&mut self, held: bool, was_loading: bool) {
        self.catch_up();
        self.sets.copies.end_span(was_loading, &mut self.scene);
        self.scene.table.pids().into_iter().for_each(|pid| self.watch_copies(pid));
        self.gauges.cpu.record(&mut self.scene);
        self.sets.mappings.sample_all(SampleKind::Boundary, held, &mut self.scene);
        self.scene.backend.begin_span();
        self.scout.fallback.begin_span(now_ns());
        self.scout.reads.end_span();
        gauges::record_kernel_counts(self.root.final_counters(), &mut self.scene);
        self.gauges.record_memory(&mut self.scene);
        self.tether.note_progress();
        let time_ns = now_ns();
        let duration_ns = self.tether.holds.take_waiting_ns(time_ns);
        self.scene.recorder.event(time_ns, Fact::Held { duration_ns });
    }

    /// Finds the exits, mappings and reads that went unreported in the span that is ending.
    fn catch_up(&mut self) {
        self.end_threadless_processes();
        for pid in self.scene.table.pids() {
            if self.has_unseen_calls(pid) {
                self.catch_up_with(pid);
            }
        }
        match self.tether.contact {
            Contact::Following(_) => {
                let released = self.tether.calls.recall_all();
                self.tether.interrupt(released);
            }
            Contact::Passive => self
                .sets
                .miss_reads("reads and unmaps are not seen with --passive", &mut self.scene),
            Contact::Catching(_) | Contact::Trailing => {}
        }
    }

    /// Called before a marker is answered, since its sender then runs on.
    fn wait_until_emptied(&mut self) {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.root.end.is_none() && self.sets.emptier.is_waiting() {
            if Instant::now() > deadline {
                return self.sets.emptier.give_up(&mut self.scene.recorder);
            }
            std::thread::sleep(POLL_PAUSE);
            self.reap();
        }
    }
}
