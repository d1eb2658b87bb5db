//! Takes working-set samples: of every mapping at a boundary, and of each one before its unmap.

mod ageing;
mod burst;
mod droppable;
mod emptier;
pub mod page_tables;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::Range,
};

use ageing::Ageing;
use burst::{Burst, Known};
pub use emptier::Emptier;
use faultscope_sys::clock::now_ns;
use faultscope_trace::{Extent, Fact, FileId, MappingSample, Sample, SampleKind, Signal};
use page_tables::PageTables;
use rangemap::RangeSet;

use super::{
    process_table::{EVERYWHERE, ProcessTable},
    recorder::Recorder,
    scene::Scene,
};

/// In one span, this many unmaps each get a reading of their own.
const UNMAPS_BEFORE_BURST: u32 = 8;

#[derive(Default)]
pub struct Sampler {
    /// `None` with `--working-set off`.
    page_tables: Option<Box<dyn PageTables>>,
    /// The threads whose coming `munmap` has had its sample.
    sampled_unmaps: HashSet<u32>,
    /// The unmaps in the open span, and its bursts by process.
    unmaps: u32,
    bursts: HashMap<u32, Burst>,
    ageing: Ageing,
    /// The open span's latest fallback sample, for mappings that are unmapped without a stop.
    fallback: Vec<MappingSample>,
    /// The accessed bits were cleared while the target ran, so its first accesses may be lost.
    began_unheld: bool,
}

impl Sampler {
    pub fn new(page_tables: Option<Box<dyn PageTables>>, recorder: &mut Recorder) -> Self {
        match page_tables.as_ref().map(|tables| tables.side_effect()) {
            None => recorder.missing(Signal::PageTables, "--working-set is off"),
            Some(Some(effect)) => recorder.warn(effect.to_owned()),
            Some(None) => {}
        }
        let scanned_pages = page_tables.as_ref().and_then(|tables| tables.scanned_pages());
        let mut sampler = Self { page_tables, ..Self::default() };
        sampler.ageing.check_reclaim(scanned_pages, recorder);
        sampler
    }

    pub fn is_on(&self) -> bool {
        self.page_tables.is_some()
    }

    /// Samples every process, and clears the accessed bits. `held` means the target is stopped.
    pub fn sample_all(&mut self, kind: SampleKind, held: bool, scene: &mut Scene) {
        let Some(page_tables) = &self.page_tables else { return };
        (self.unmaps, self.bursts) = Default::default();
        self.ageing.end_span(scene);
        self.ageing.check_reclaim(page_tables.scanned_pages(), &mut scene.recorder);
        let tids = threads_with_models(&scene.table);
        let mappings = tids.iter().flat_map(|&tid| self.read(tid, &EVERYWHERE, scene)).collect();
        let sample = Sample { kind, held: held && !self.began_unheld, mappings };
        scene.recorder.fact(Fact::Sample(sample));
        self.began_unheld = kind == SampleKind::Boundary && !held && !tids.is_empty();
        self.fallback.clear();
        for tid in tids {
            if let Some(Err(error)) = self.page_tables.as_ref().map(|tables| tables.clear(tid))
                && !is_gone(&error)
            {
                let reason = format!("the accessed bits could not be cleared: {error}");
                scene.recorder.missing(Signal::PageTables, &reason);
            }
        }
    }

    /// Takes a sample that is recorded only if its mappings are unmapped without a stop.
    pub fn take_fallback_sample(&mut self, table: &ProcessTable) {
        let Some(page_tables) = &self.page_tables else { return };
        for tid in threads_with_models(table) {
            let pid = table.pid_of(tid).unwrap_or(tid);
            let read =
                table.space(pid).map(|space| page_tables.sample(pid, tid, space, &EVERYWHERE));
            let newer = read.and_then(Result::ok).unwrap_or_default();
            let covered = Covered::by(newer.iter().map(|sample| &sample.extent));
            self.fallback.retain(|old| old.pid != pid || !covered.overlaps(&old.extent));
            self.fallback.extend(newer);
        }
    }

    /// Samples mappings that are about to be unmapped. Returns whether there were any.
    pub fn sample_leaving(&mut self, tid: u32, addresses: &Range<u64>, scene: &mut Scene) -> bool {
        let mappings = self.read(tid, addresses, scene);
        if let Some(page_tables) = self.page_tables.as_ref().filter(|_| !mappings.is_empty()) {
            self.ageing.check_reclaim(page_tables.scanned_pages(), &mut scene.recorder);
        }
        let sample = Sample { kind: SampleKind::Interim, held: true, mappings };
        self.record_interim(sample, tid, addresses, scene)
    }

    /// The process has cleared the accessed bits at these addresses.
    pub fn note_aged(&mut self, pid: u32, addresses: Range<u64>, table: &ProcessTable) {
        if self.is_on() && !table.extents(pid, &addresses).is_empty() {
            self.ageing.note(pid, addresses);
            self.bursts.remove(&pid);
        }
    }

    /// Populating sets every page's accessed bit, which hides what the engine itself touches. The
    /// bits can be cleared only for all files at once, so this is done only for a lone mapping.
    pub fn after_populate(&mut self, tid: u32, extent: Extent, scene: &mut Scene) {
        let pid = scene.table.pid_of(tid);
        let is_alone = pid.is_some_and(|pid| scene.table.extents(pid, &EVERYWHERE) == [extent]);
        if self.page_tables.as_ref().is_some_and(|tables| is_alone && tables.clear(tid).is_ok()) {
            self.bursts.clear();
            self.fallback.clear();
            scene.recorder.fact(Fact::CountRestarted { file: extent.file });
        }
    }

    /// The thread is about to unmap these addresses. Returns whether a sample was taken.
    pub fn before_unmap(&mut self, tid: u32, addresses: &Range<u64>, scene: &mut Scene) -> bool {
        // Only a model's `munmap` is sure to have its exit reported, which clears the mark.
        let table = &scene.table;
        let Some(pid) = table.pid_of(tid).filter(|&pid| !table.extents(pid, addresses).is_empty())
        else {
            self.sampled_unmaps.remove(&tid);
            return false;
        };
        self.sampled_unmaps.insert(tid);
        self.unmaps = self.unmaps.saturating_add(1);
        if self.unmaps <= UNMAPS_BEFORE_BURST {
            return self.sample_leaving(tid, addresses, scene);
        }
        let burst = self.bursts.get(&pid);
        match burst.and_then(|burst| self.sample_in(burst, pid, tid, addresses, &scene.table)) {
            Some(sample) => self.record_interim(sample, tid, addresses, scene),
            None => self.begin_burst(pid, tid, addresses, scene),
        }
    }

    fn begin_burst(
        &mut self,
        pid: u32,
        tid: u32,
        addresses: &Range<u64>,
        scene: &mut Scene,
    ) -> bool {
        let since_ns = now_ns();
        let all = self.read(tid, &EVERYWHERE, scene);
        let burst = Burst::new(all, procfs::page_size(), since_ns..now_ns());
        let sample = self.sample_in(&burst, pid, tid, addresses, &scene.table);
        self.bursts.insert(pid, burst);
        match sample {
            Some(sample) => {
                self.record_interim(Sample { held: true, ..sample }, tid, addresses, scene)
            }
            None => self.sample_leaving(tid, addresses, scene),
        }
    }

    /// `None` when the burst cannot tell.
    fn sample_in(
        &self,
        burst: &Burst,
        pid: u32,
        tid: u32,
        addresses: &Range<u64>,
        table: &ProcessTable,
    ) -> Option<Sample> {
        let mut sample = Sample { kind: SampleKind::Interim, held: true, mappings: Vec::new() };
        for (start, extent) in table.space(pid)?.parts(addresses) {
            sample.mappings.push(match burst.about(extent, now_ns()) {
                Known::TooOld => return None,
                Known::Earlier(earlier) => {
                    sample.held = false;
                    earlier
                }
                Known::AllUsed => {
                    let addresses = start..start + extent.length;
                    let mapped_pages = self
                        .page_tables
                        .as_ref()?
                        .mapped_pages(tid, addresses, extent.offset)
                        .ok()?;
                    let unused = MappingSample {
                        pid,
                        extent,
                        referenced_bytes: 0,
                        huge_bytes: 0,
                        mapped_pages,
                    };
                    MappingSample {
                        referenced_bytes: unused.mapped_bytes(procfs::page_size()),
                        ..unused
                    }
                }
            });
        }
        Some(sample)
    }

    /// Returns whether the sample has any mapping.
    fn record_interim(
        &self,
        sample: Sample,
        tid: u32,
        addresses: &Range<u64>,
        scene: &mut Scene,
    ) -> bool {
        let has_any = !sample.mappings.is_empty();
        if has_any {
            self.ageing.record(scene.table.pid_of(tid).unwrap_or(tid), addresses, scene);
            let held = sample.held && !self.began_unheld;
            scene.recorder.fact(Fact::Sample(Sample { held, ..sample }));
        }
        has_any
    }

    /// Whether unmaps are so frequent that nothing else should be read at each.
    pub fn is_in_burst(&self) -> bool {
        !self.bursts.is_empty()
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

    /// Records why these bytes have no exact sample in the open span, and any fallback sample.
    pub fn missed(&mut self, extents: &[Extent], reason: &str, recorder: &mut Recorder) {
        let gone = Covered::by(extents);
        let mappings =
            Vec::from_iter(self.fallback.extract_if(.., |old| gone.overlaps(&old.extent)));
        if !mappings.is_empty() {
            recorder.fact(Fact::Sample(Sample {
                kind: SampleKind::Interim,
                held: false,
                mappings,
            }));
        }
        for extent in extents.iter().filter(|_| self.is_on()) {
            recorder.fact(Fact::Unsampled { file: extent.file, reason: reason.to_owned() });
        }
    }

    fn read(&mut self, tid: u32, addresses: &Range<u64>, scene: &mut Scene) -> Vec<MappingSample> {
        let pid = scene.table.pid_of(tid).unwrap_or(tid);
        let extents = scene.table.extents(pid, addresses);
        let readable =
            self.page_tables.as_ref().zip(scene.table.space(pid)).filter(|_| !extents.is_empty());
        let Some((page_tables, space)) = readable else { return Vec::new() };
        page_tables.sample(pid, tid, space, addresses).unwrap_or_else(|error| {
            let reason = format!("the page tables could not be read: {error}");
            self.missed(&extents, &reason, &mut scene.recorder);
            Vec::new()
        })
    }
}

/// A set of byte ranges in the model files.
struct Covered(HashMap<FileId, RangeSet<u64>>);

impl Covered {
    fn by<'a>(extents: impl IntoIterator<Item = &'a Extent>) -> Self {
        let mut files = HashMap::<_, RangeSet<u64>>::new();
        for extent in extents.into_iter().filter(|extent| extent.length > 0) {
            files.entry(extent.file).or_default().insert(extent.range());
        }
        Self(files)
    }

    fn overlaps(&self, extent: &Extent) -> bool {
        self.0.get(&extent.file).is_some_and(|bytes| bytes.overlaps(&extent.range()))
    }
}

/// One running thread of each process that maps a model.
fn threads_with_models(table: &ProcessTable) -> Vec<u32> {
    let pids = table.pids_with_models().into_iter();
    pids.filter_map(|pid| table.running_threads(pid).next()).collect()
}

fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}
