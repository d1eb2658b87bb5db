//! Finds out which weights a ggml engine copies out of its mapping, by a breakpoint.

use std::ops::Range;

use faultscope_phases::ggml::COPY_FUNCTION;
use faultscope_sys::perf_event::Registers;
use rangemap::RangeSet;

use crate::{engine::Engine, hits::Hits, reclaim::Extent};

/// A file counts as copied once its size divided by this is.
const NOTABLE_PARTS: u64 = 20;
/// Steps copy their inputs with the same function, so this many calls that do not read from a model
/// mean that loading is over.
const LOADED_AFTER_CALLS: u64 = 64;

#[derive(Default)]
pub struct CopyWatch {
    pid: Option<u32>,
    /// The breakpoint on the engine's copy function, until loading is over.
    calls: Option<Hits>,
    has_seen_mapping: bool,
    other_calls: u64,
    /// A copy is known to be complete only at the next call.
    under_way: Option<Extent>,
    /// By file.
    files: Vec<Copied>,
}

#[derive(Clone, Default)]
struct Copied {
    all: RangeSet<u64>,
    bytes: u64,
    untaken: Vec<Range<u64>>,
}

impl CopyWatch {
    pub fn is_watching(&self) -> bool {
        self.calls.is_some()
    }

    /// Whether no step has begun, so that copies may still come.
    pub fn is_before_steps(&self) -> bool {
        self.pid.is_none() || (self.is_watching() && self.other_calls == 0)
    }

    pub fn copied_bytes(&self, file: usize) -> u64 {
        self.files.get(file).map_or(0, |copied| copied.bytes)
    }

    pub fn is_copied(&self, file: usize, size_bytes: u64) -> bool {
        self.copied_bytes(file) > size_bytes / NOTABLE_PARTS
    }

    /// The parts of `bytes` that are used in place.
    pub fn uncopied(&self, file: usize, bytes: &Range<u64>) -> Vec<Range<u64>> {
        self.files.get(file).map_or(vec![bytes.clone()], |copied| copied.all.gaps(bytes).collect())
    }

    pub fn begin(&mut self, pid: u32, files: usize) {
        if self.pid != Some(pid) {
            let (calls, files) =
                (Hits::of_calls(pid, COPY_FUNCTION), vec![Copied::default(); files]);
            *self = Self { pid: Some(pid), calls, files, ..Self::default() };
        }
    }

    pub fn update(&mut self, engine: &Engine, files: usize) {
        // The function's library may have been loaded after the model was opened.
        if !self.has_seen_mapping && self.calls.is_none() {
            self.pid = None;
        }
        self.begin(engine.pid, files);
        self.has_seen_mapping = true;
        let Some(calls) = &mut self.calls else { return };
        calls.add_new_threads();
        calls.drain(|_, fields| {
            let [_, source, _, length, ..] = Registers::in_sample(fields).arguments;
            let place = engine.place_of(source).filter(|_| length > 0);
            self.other_calls += u64::from(place.is_none());
            let begun = place.map(|(file, start)| (file, start..start.saturating_add(length)));
            if let Some((file, bytes)) = std::mem::replace(&mut self.under_way, begun) {
                let copied = &mut self.files[file];
                copied.bytes += copied.all.gaps(&bytes).map(|gap| gap.end - gap.start).sum::<u64>();
                copied.all.insert(bytes.clone());
                copied.untaken.push(bytes);
            }
        });
        self.calls.take_if(|_| self.other_calls >= LOADED_AFTER_CALLS);
    }

    /// What was copied since the last call, with the pages that it shares with earlier copies.
    pub fn take_new(&mut self, file: usize) -> Vec<Range<u64>> {
        let Some(Copied { all, untaken, .. }) = self.files.get_mut(file) else { return Vec::new() };
        let page_size = procfs::page_size();
        let widened = untaken.drain(..).filter_map(|bytes| {
            let run = all.get(&bytes.start)?;
            let start = run.start.max(bytes.start.saturating_sub(page_size));
            Some(start..run.end.min(bytes.end.saturating_add(page_size)))
        });
        RangeSet::from_iter(widened).into_iter().collect()
    }
}
