//! Working-set samples: of every mapping at a boundary, and of one that is about to go.

mod emptier;
pub mod page_tables;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, io, ops::Range};

pub use emptier::Emptier;
use page_tables::PageTables;

use super::{
    process_table::{EVERYWHERE, ProcessTable},
    recorder::Recorder,
};
use crate::trace::{Extent, Fact, MappingSample, Sample, SampleKind, Signal};

pub struct Sampler {
    /// `None` with `--working-set off`.
    page_tables: Option<Box<dyn PageTables>>,
    /// The threads whose coming `munmap` has had its sample.
    sampled_unmaps: HashSet<u32>,
}

impl Sampler {
    pub fn new(page_tables: Option<Box<dyn PageTables>>, recorder: &mut Recorder) -> Self {
        match page_tables.as_ref().map(|tables| tables.side_effect()) {
            None => recorder.missing(Signal::PageTables, "--working-set is off"),
            Some(Some(effect)) => recorder.warn(effect.to_owned()),
            Some(None) => {}
        }
        Self { page_tables, sampled_unmaps: HashSet::new() }
    }

    pub fn is_on(&self) -> bool {
        self.page_tables.is_some()
    }

    /// Samples every process, and starts the count afresh. `held` says that the target stands still.
    pub fn sample_all(
        &self,
        kind: SampleKind,
        held: bool,
        table: &ProcessTable,
        recorder: &mut Recorder,
    ) {
        let Some(page_tables) = &self.page_tables else { return };
        let pids = table.pids_with_models().into_iter();
        let tids = Vec::from_iter(pids.filter_map(|pid| table.running_threads(pid).next()));
        let mappings =
            tids.iter().flat_map(|&tid| self.read(tid, &EVERYWHERE, table, recorder)).collect();
        recorder.fact(Fact::Sample(Sample { kind, held, mappings }));
        for tid in tids {
            if let Err(error) = page_tables.clear(tid)
                && !is_gone(&error)
            {
                let reason = format!("the accessed bits could not be cleared: {error}");
                recorder.missing(Signal::PageTables, &reason);
            }
        }
    }

    /// Samples mappings that are about to go. Gives whether there were any.
    pub fn sample_leaving(
        &self,
        tid: u32,
        addresses: &Range<u64>,
        table: &ProcessTable,
        recorder: &mut Recorder,
    ) -> bool {
        let mappings = self.read(tid, addresses, table, recorder);
        let has_any = !mappings.is_empty();
        if has_any {
            recorder.fact(Fact::Sample(Sample { kind: SampleKind::Interim, held: true, mappings }));
        }
        has_any
    }

    /// Populating marks every page as accessed, which hides what the engine itself goes through.
    /// The marks can be cleared only for all files at once, so only a lone mapping's are.
    pub fn after_populate(
        &self,
        tid: u32,
        extent: Extent,
        table: &ProcessTable,
        recorder: &mut Recorder,
    ) {
        let is_alone =
            table.pid_of(tid).is_some_and(|pid| table.extents(pid, &EVERYWHERE) == [extent]);
        if self.page_tables.as_ref().is_some_and(|tables| is_alone && tables.clear(tid).is_ok()) {
            recorder.fact(Fact::CountRestarted { file: extent.file });
        }
    }

    /// The thread is about to unmap these addresses. Gives whether a sample was taken.
    pub fn before_unmap(
        &mut self,
        tid: u32,
        addresses: &Range<u64>,
        table: &ProcessTable,
        recorder: &mut Recorder,
    ) -> bool {
        // The end of any other call may go unreported, and would leave the thread marked.
        match table.pid_of(tid).is_some_and(|pid| !table.extents(pid, addresses).is_empty()) {
            true => self.sampled_unmaps.insert(tid),
            false => self.sampled_unmaps.remove(&tid),
        };
        self.sample_leaving(tid, addresses, table, recorder)
    }

    /// The thread has unmapped these model bytes.
    pub fn after_unmap(&mut self, tid: u32, extents: &[Extent], recorder: &mut Recorder) {
        if !self.sampled_unmaps.remove(&tid) {
            self.missed(extents, "the model was unmapped before it could be sampled", recorder);
        }
    }

    pub fn is_unmapping(&self, tid: u32) -> bool {
        self.sampled_unmaps.contains(&tid)
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.sampled_unmaps.remove(&tid);
    }

    /// Says why the use of these bytes in the open span is unknown.
    pub fn missed(&self, extents: &[Extent], reason: &str, recorder: &mut Recorder) {
        for extent in extents.iter().filter(|_| self.is_on()) {
            recorder.fact(Fact::Unsampled { file: extent.file, reason: reason.to_owned() });
        }
    }

    fn read(
        &self,
        tid: u32,
        addresses: &Range<u64>,
        table: &ProcessTable,
        recorder: &mut Recorder,
    ) -> Vec<MappingSample> {
        let pid = table.pid_of(tid).unwrap_or(tid);
        let extents = table.extents(pid, addresses);
        let readable =
            self.page_tables.as_ref().zip(table.space(pid)).filter(|_| !extents.is_empty());
        let Some((page_tables, space)) = readable else { return Vec::new() };
        page_tables.sample(pid, tid, space, addresses).unwrap_or_else(|error| {
            self.missed(&extents, &format!("the page tables could not be read: {error}"), recorder);
            Vec::new()
        })
    }
}

fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}
