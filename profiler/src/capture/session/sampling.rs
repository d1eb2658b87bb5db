//! Working-set samples: of every mapping at a boundary, and of one that is about to go.

use std::ops::Range;

use super::Session;
use crate::{
    capture::{backend::calls, phases::probes::Tools, sampler},
    trace::{Extent, Fact, MappingSample, Sample, SampleKind, Signal},
};

pub const EVERYWHERE: Range<u64> = 0..u64::MAX;

impl Session {
    pub(super) fn describe_sampling(&mut self) {
        if !self.samples_working_set {
            self.recorder.missing(Signal::PageTables, "--working-set is off");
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
        let addresses = calls::pages(arguments[0], arguments[1], procfs::page_size());
        self.sample_one(tid, &addresses);
        // The end of any other call may go unreported, and would leave the mark set.
        let is_of_model =
            self.process_of(tid).is_some_and(|it| !it.space.extents(&addresses).is_empty());
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.unmap_sampled = is_of_model;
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
                self.recorder.missing(Signal::PageTables, &reason);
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
