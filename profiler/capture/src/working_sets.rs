//! Samples the use of the weights, in their mappings and in their copies together.

use faultscope_host::options::WorkingSet;
use faultscope_trace::Extent;

use crate::{
    backend::calls,
    copies::Copies,
    probes::Caller,
    process_table::EVERYWHERE,
    recorder::Recorder,
    sampler::{Emptier, Sampler, page_tables::ProcPageTables},
    scene::Scene,
};

pub struct WorkingSets {
    pub mappings: Sampler,
    pub copies: Copies,
    pub emptier: Emptier,
}

impl WorkingSets {
    pub fn new(kind: WorkingSet, stops_at_calls: bool, recorder: &mut Recorder) -> Self {
        let page_tables = (kind != WorkingSet::Off).then(|| Box::new(ProcPageTables) as _);
        let mappings = Sampler::new(page_tables, recorder);
        let copies = Copies::new(stops_at_calls, mappings.is_on(), recorder);
        Self { mappings, copies, emptier: Emptier::new(kind == WorkingSet::Pages, recorder) }
    }

    /// `arguments` are `munmap`'s. Returns whether the target's memory is worth reading now too.
    pub fn before_unmap(&mut self, tid: u32, arguments: &[u64; 6], scene: &mut Scene) -> bool {
        let addresses = calls::pages(arguments[0], arguments[1], procfs::page_size());
        let frees_copies = scene
            .table
            .pid_of(tid)
            .is_some_and(|pid| self.copies.sample_leaving(Caller { pid, tid }, &addresses, scene));
        let unmaps_model = self.mappings.before_unmap(tid, &addresses, scene);
        if self.mappings.is_in_burst() {
            scene.backend.hold_after_unmap(false);
            return false;
        }
        frees_copies || unmaps_model
    }

    pub fn before_exit(&mut self, caller: Caller, scene: &mut Scene) {
        self.copies.sample(caller, scene);
        self.mappings.sample_leaving(caller.tid, &EVERYWHERE, scene);
    }

    /// Takes the samples to fall back on if the next unmap, or the exit, comes without a stop.
    pub fn take_fallback_sample(&mut self, is_loading: bool, scene: &mut Scene) {
        self.mappings.take_fallback_sample(&scene.table);
        // While loading, a staging buffer would be mistaken for a copy of the weights.
        for pid in scene.table.pids().into_iter().filter(|_| !is_loading) {
            let Some(tid) = scene.table.running_threads(pid).next() else { continue };
            self.copies.sample(Caller { pid, tid }, scene);
        }
    }

    /// Makes the back end watch the process's copies. Returns whether it had none before.
    pub fn watch_copies(&mut self, pid: u32, scene: &mut Scene) -> bool {
        let Some(addresses) = self.copies.watched_addresses(pid) else { return false };
        let before = scene.table.set_copies(pid, addresses.clone());
        if before != Some(addresses) {
            scene.update_watched_addresses();
        }
        before.is_none()
    }

    /// `unsampled` says why what the process used of its mappings is unknown, if it is.
    pub fn drop_mappings(&mut self, pid: u32, unsampled: Option<&str>, scene: &mut Scene) {
        let dropped = scene.table.drop_mappings(pid);
        if let Some(reason) = unsampled.filter(|_| dropped.were_used) {
            self.mappings.missed(&dropped.extents, reason, &mut scene.recorder);
        }
        scene.update_watched_addresses();
    }

    /// Records why any model may have been read unseen in the open span.
    pub fn miss_reads(&mut self, reason: &str, scene: &mut Scene) {
        let models = Vec::from_iter(scene.models.ids().map(|file| Extent::new(file, 0..0)));
        self.mappings.missed(&models, reason, &mut scene.recorder);
    }

    pub fn forget_program(&mut self, pid: u32) {
        self.emptier.forget_process(pid);
        self.copies.forget_process(pid);
    }
}
