//! Tracks the target's models and code through its syscalls and mappings.

use std::ops::Range;

use faultscope_engines::name;
use faultscope_phases::Cue;
use faultscope_sys::clock::now_ns;
use faultscope_trace::{Fact, WaitKind};

use super::Session;
use crate::{
    backend::calls::Call,
    contact::Contact,
    files::{FileFollower, FileUpdate, ordinary_code},
    probes::Caller,
    scene::Scene,
};

impl Session {
    /// Handles a syscall whose thread was not held. Its descriptors may refer to other files by
    /// now, so a change to its mappings is looked up in /proc, and a read is ignored.
    pub(super) fn follow_late_call(&mut self, tid: u32, time: Range<u64>, slept: bool, call: Call) {
        let Some(pid) = self.scene.table.pid_of(tid) else { return };
        let may_remap = match &call {
            Call::Mapped { source: Some(_), .. } => true,
            Call::Mapped { addresses, .. }
            | Call::Unmapped { addresses }
            | Call::Moved { from: addresses, .. } => {
                !self.scene.table.extents(pid, addresses).is_empty()
            }
            _ => false,
        };
        if may_remap && self.scout.lookout.begin_survey(pid, time.end, now_ns()) {
            self.survey(tid);
        }
        let call = match call {
            Call::Mapped { addresses, source: Some(source) } if source.populated => {
                Call::Populated { addresses, kind: WaitKind::Populate }
            }
            Call::Opened { .. }
            | Call::Closed { .. }
            | Call::Populated { .. }
            | Call::AdvisedRandom { .. }
            | Call::LockRefused { .. } => call,
            _ => return,
        };
        self.follow_files(tid, |files| files.call(time, slept, call));
    }

    /// Whether the process may have mapped or unmapped a model unseen.
    pub(super) fn has_unseen_calls(&self, pid: u32) -> bool {
        let is_watched =
            self.tether.contact.is_following() || self.scene.backend.capabilities().sees_calls;
        !is_watched || self.tether.has_skipped_calls(pid)
    }

    pub(super) fn catch_up_with(&mut self, pid: u32) {
        let Some(tid) = self.scene.table.running_threads(pid).next() else { return };
        self.survey(tid);
        if matches!(self.tether.contact, Contact::Trailing)
            && self.scout.reads.poll(pid, &self.scene.table)
            && !self.scene.models.is_empty()
        {
            self.scene.recorder.fact(Fact::CallsUnseen);
            let reason = "the target read files while it was not stopped at its calls";
            self.sets.miss_reads(reason, &mut self.scene);
        }
    }

    /// Reads the process's program, open files and mappings from /proc.
    pub(super) fn survey(&mut self, tid: u32) {
        let Some(pid) = self.scene.table.pid_of(tid) else { return };
        self.phases.probes.note_program(pid);
        let is_late = self.tether.has_skipped_calls(pid);
        self.follow_files(tid, |files| files.survey(is_late));
    }

    pub(super) fn follow_files(
        &mut self,
        tid: u32,
        act: impl FnOnce(FileFollower) -> Vec<FileUpdate>,
    ) {
        let Some(pid) = self.scene.table.pid_of(tid) else { return };
        let (caller, mut may_change_traps, mut is_progress) = (Caller { pid, tid }, false, false);
        for update in act(FileFollower::new(caller, &mut self.scene)) {
            is_progress |= matches!(
                update,
                FileUpdate::CodeMapped { .. } | FileUpdate::ModelMapped | FileUpdate::Read { .. }
            );
            may_change_traps |= matches!(
                update,
                FileUpdate::CodeMapped { .. } | FileUpdate::ModelOpened { is_new: true, .. }
            );
            self.apply_update(caller, update);
        }
        if may_change_traps {
            self.update_probes(caller);
        }
        if is_progress {
            self.tether.note_progress();
        }
    }

    fn apply_update(&mut self, caller: Caller, update: FileUpdate) {
        let Caller { pid, tid } = caller;
        let Scene { backend, table, models, recorder } = &mut self.scene;
        match update {
            FileUpdate::CodeMapped { link, addresses, offset } => {
                let stacks = self.faults.stacks.as_mut().map(|stacks| stacks.forget(pid));
                let is_engine = self.phases.probes.code_mapped(pid, &link, &addresses, offset);
                // Unwinding needs every library, and a model may be embedded in a program.
                let is_needed = is_engine || stacks.is_some() || models.known(&link).is_some();
                if matches!(self.tether.contact, Contact::Catching(_)) && !is_needed {
                    ordinary_code(&link).into_iter().for_each(|code| backend.ignore_code(&code));
                }
            }
            FileUpdate::ModelOpened { is_new, is_guessed } => {
                let (stops_at_calls, is_launched) =
                    (self.tether.contact.stops_at_calls(), self.root.is_launched);
                self.tether.note_model_use(tid);
                self.trap_teardown(pid);
                self.sample_registers(pid);
                if is_new && stops_at_calls {
                    self.sets.copies.model_opened(caller);
                    self.phases.probes.expect_copies(pid);
                }
                if !is_guessed && self.phases.begins_load(pid, is_new, is_launched, stops_at_calls)
                {
                    self.probed_cue(now_ns(), stops_at_calls, Cue::enter(name::LOAD));
                }
            }
            FileUpdate::ModelMapped => {
                self.tether.note_model_use(tid);
                self.sample_registers(pid);
                self.sets.copies.model_mapped(pid);
                self.gauges.memory.note_mapping(&mut self.gauges.gpu, &mut self.scene);
                self.trap_teardown(pid);
            }
            // Populated pages have not been used yet. The thread stops after that syscall anyway.
            FileUpdate::Populated(extent) => {
                if self.phases.is_loading() {
                    self.sets.mappings.after_populate(tid, extent, &mut self.scene);
                }
                self.sets.emptier.want(pid);
            }
            FileUpdate::Unmapped(extents) => {
                self.sets.mappings.after_unmap(tid, &extents, recorder);
                if !extents.is_empty() {
                    self.model_released(caller, extents.iter().map(|extent| extent.length).sum());
                }
            }
            FileUpdate::ModelClosed => self.model_released(caller, 0),
            FileUpdate::Read { destination, extent } => {
                if self.phases.probes.is_in_step(caller) {
                    self.tether.calls.note_read_in_step(tid);
                }
                self.sets.copies.read(pid, destination, extent);
                self.watch_copies(pid);
            }
            FileUpdate::Freed(addresses) => self.sets.copies.freed(pid, addresses),
            FileUpdate::Aged(addresses) => self.sets.mappings.note_aged(pid, addresses, table),
            FileUpdate::GpuOpened(device) => self.gauges.gpu.usage.opened(device, recorder),
            FileUpdate::LibraryLoaded(name) => {
                self.gauges.gpu.usage.library_loaded(&name, &models.discovery.engines, recorder)
            }
            FileUpdate::LockRefused { addresses, error } => {
                self.gauges.locks.refused(tid, addresses, error, recorder)
            }
        }
    }

    pub(super) fn sample_registers(&mut self, pid: u32) {
        self.phases.sampler.watch(pid, !self.root.is_launched, &mut self.scene);
    }

    fn model_released(&mut self, caller: Caller, unmapped_bytes: u64) {
        if self.phases.is_loading() {
            let has_models = self.scene.table.has_models(caller.pid);
            self.sets.copies.model_released(caller, unmapped_bytes, has_models);
            self.watch_copies(caller.pid);
        }
    }

    /// Makes sure that the process is sampled before it frees a copy.
    pub(super) fn watch_copies(&mut self, pid: u32) {
        if self.sets.watch_copies(pid, &mut self.scene) {
            self.trap_teardown(pid);
        }
    }

    /// Makes sure that the process is sampled before it unmaps a model, and before it exits.
    pub(super) fn trap_teardown(&mut self, pid: u32) {
        if matches!(self.tether.contact, Contact::Catching(_))
            && self.phases.probes.trap_teardown(pid, &*self.scene.backend)
        {
            let tid = self.scene.table.running_threads(pid).next().unwrap_or(pid);
            self.follow_files(tid, |files| files.survey_code());
        }
    }

    pub(super) fn update_probes(&mut self, caller: Caller) {
        let has_device = self.gauges.gpu.usage.has_device();
        self.phases.probes.update(caller, &self.phases.tracker, has_device, &mut self.scene);
    }
}
