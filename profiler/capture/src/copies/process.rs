//! One process's copies: those whose place is known, and the heap that may hold others.

use std::{io, ops::Range};

use faultscope_sys::proc;
use faultscope_trace::{CopyRoute, Extent, Fact, HeapPart, HeapSample};
use rangemap::RangeSet;

use super::{
    heap,
    places::{CopyPlaces, bytes_within},
};
use crate::{process_table::EVERYWHERE, target::AddressSpace};

/// Less than this is a header or a buffer, and not worth a sample.
const MIN_COPY_BYTES: u64 = 1 << 20;
const MIN_GROWTH_BYTES: u64 = 8 << 20;
/// A smaller block may be freed without a hold for a sample.
const MIN_WATCHED_BYTES: u64 = 64 << 10;

/// The heap when the process first opened a model.
struct Baseline {
    addresses: RangeSet<u64>,
    bytes: u64,
}

/// The evidence for a copy whose place is not known.
#[derive(Default)]
struct Loading {
    baseline: Option<Baseline>,
    /// Model bytes that were read, or mapped and unmapped, while loading.
    consumed_bytes: u64,
    /// Model bytes that loading touched in mappings that stay.
    touched_bytes: u64,
}

/// What the trace does not have yet.
#[derive(Default)]
struct Unrecorded {
    on_device: Vec<Extent>,
    has_copies: bool,
    /// Why reading the heap failed.
    failure: Option<io::Error>,
}

#[derive(Default)]
pub struct ProcessCopies {
    pub places: CopyPlaces,
    loading: Loading,
    grown: RangeSet<u64>,
    /// Encloses the memory that must be sampled before it is freed.
    hull: Option<Range<u64>>,
    shows_use: bool,
    read_since_clear_bytes: u64,
    unrecorded: Unrecorded,
}

impl ProcessCopies {
    pub fn note_model_opened(&mut self, tid: u32) {
        if self.loading.baseline.is_none() {
            let heap = self.noting_failure(heap::addresses(tid)).zip(heap::bytes(tid));
            self.loading.baseline = heap.map(|(addresses, bytes)| Baseline { addresses, bytes });
        }
    }

    pub fn note_consumed(&mut self, bytes: u64) {
        self.loading.consumed_bytes = self.loading.consumed_bytes.saturating_add(bytes);
        self.shows_use = false;
    }

    /// An engine may read a row of its embedding table at each step, which makes no copy.
    pub fn note_read(&mut self, bytes: u64) {
        self.loading.consumed_bytes = self.loading.consumed_bytes.saturating_add(bytes);
        self.read_since_clear_bytes = self.read_since_clear_bytes.saturating_add(bytes);
        self.shows_use &= self.read_since_clear_bytes < MIN_COPY_BYTES;
    }

    /// Model bytes have just been put at `address`.
    pub fn note_placed(&mut self, address: u64) {
        let Some(kept) = self.places.kept().get(&address).cloned() else { return };
        self.unrecorded.has_copies = true;
        self.extend_hull(kept);
    }

    pub fn note_on_device(&mut self, extent: Extent) {
        self.unrecorded.on_device.push(extent);
    }

    pub fn free(&mut self, addresses: Range<u64>) {
        if !addresses.is_empty() {
            self.grown.remove(addresses.clone());
            self.places.free(addresses);
        }
    }

    pub fn hull(&self) -> Option<Range<u64>> {
        self.hull.clone()
    }

    pub fn holds_weights_at(&self, addresses: &Range<u64>) -> bool {
        let bytes = bytes_within(self.places.kept(), addresses);
        bytes + bytes_within(&self.grown, addresses) >= MIN_WATCHED_BYTES
    }

    pub fn may_hold_weights(&self) -> bool {
        self.kept_bytes() >= MIN_COPY_BYTES || !self.grown.is_empty()
    }

    /// Treats the heap that is new since the baseline as a possible copy, if it is large enough and
    /// model bytes are unaccounted for. `mappings` is given when their accessed bits show what
    /// loading touched.
    pub fn look_for_growth(&mut self, tid: u32, mappings: Option<&AddressSpace>) {
        let outcome = self.find_growth(tid, mappings);
        self.noting_failure(outcome);
    }

    fn find_growth(&mut self, tid: u32, mappings: Option<&AddressSpace>) -> io::Result<()> {
        let Some((baseline, now)) = self.loading.baseline.as_ref().zip(heap::bytes(tid)) else {
            return Ok(());
        };
        let kept_bytes = self.kept_bytes();
        let growth = now.saturating_sub(baseline.bytes).saturating_sub(kept_bytes);
        if growth < MIN_GROWTH_BYTES {
            return Ok(());
        }
        if let Some(space) = mappings.filter(|space| space.hull().is_some()) {
            let maps = proc::detailed_maps(tid, |start| space.place(start).is_some())?;
            let touched = maps.iter().map(|map| heap::figure(map, "Referenced"));
            self.loading.touched_bytes = touched.sum();
        }
        let consumed_bytes = self.loading.consumed_bytes.saturating_add(self.loading.touched_bytes);
        // Known copies explain most of the model bytes consumed, so the growth is something else.
        if consumed_bytes.saturating_sub(kept_bytes) < MIN_GROWTH_BYTES.max(kept_bytes / 2) {
            self.grown.clear();
            return Ok(());
        }
        let mut grown = heap::addresses(tid)?;
        let older = baseline.addresses.iter().chain(self.places.kept().iter());
        older.for_each(|addresses| grown.remove(addresses.clone()));
        grown.iter().for_each(|addresses| self.extend_hull(addresses.clone()));
        self.grown = grown;
        Ok(())
    }

    pub fn sample(&mut self, pid: u32, tid: u32, space: &AddressSpace) -> Option<HeapSample> {
        let maps = self.noting_failure(proc::detailed_maps(tid, |_| true))?;
        let (heap_maps, others): (Vec<_>, Vec<_>) = maps.into_iter().partition(heap::is_heap);
        // Memory may have been freed unseen.
        let live = RangeSet::from_iter(heap_maps.iter().map(proc::range_of));
        live.gaps(&EVERYWHERE).for_each(|addresses| self.free(addresses));
        let (mut copies, mut grown) = (HeapPart::default(), HeapPart::default());
        for map in &heap_maps {
            let known = heap::part(tid, map, self.places.kept(), 0);
            copies = copies.plus(known);
            grown = grown.plus(heap::part(tid, map, &self.grown, known.bytes));
        }
        let of_models = others.iter().filter(|map| space.place(map.address.0).is_some());
        let used_in_place: u64 = of_models.map(|map| heap::figure(map, "Referenced")).sum();
        let consumed_bytes = self.loading.consumed_bytes.max(self.loading.touched_bytes);
        if self.shows_use && used_in_place > consumed_bytes / 10 * 9 {
            // The engine computes from the mapping after all, so stop sampling the heap's growth.
            self.grown.clear();
        }
        Some(HeapSample { pid, shows_use: self.shows_use, copies, grown })
    }

    pub fn clear_accessed_bits(&mut self, tid: u32) {
        self.shows_use = heap::clear(tid).is_ok();
        self.read_since_clear_bytes = 0;
    }

    /// The copies, and the failure, that the trace does not have yet.
    pub fn take_unrecorded(&mut self) -> Vec<Fact> {
        let mut copies = vec![(CopyRoute::Device, std::mem::take(&mut self.unrecorded.on_device))];
        if self.kept_bytes() >= MIN_COPY_BYTES && std::mem::take(&mut self.unrecorded.has_copies) {
            let routes = [CopyRoute::Read, CopyRoute::Call];
            copies.extend(routes.map(|route| (route, self.places.extents(route))));
        }
        copies.retain(|(_, extents)| !extents.is_empty());
        let failure = self.unrecorded.failure.take().map(|error| Fact::HeapUnsampled {
            reason: format!("the heap could not be sampled: {error}"),
        });
        let facts = copies.into_iter().map(|(route, extents)| Fact::Copied { route, extents });
        facts.chain(failure).collect()
    }

    fn noting_failure<T>(&mut self, reading: io::Result<T>) -> Option<T> {
        reading.map_err(|error| self.unrecorded.failure = Some(error)).ok()
    }

    fn kept_bytes(&self) -> u64 {
        bytes_within(self.places.kept(), &EVERYWHERE)
    }

    fn extend_hull(&mut self, addresses: Range<u64>) {
        if addresses.end - addresses.start >= MIN_WATCHED_BYTES {
            let hull = self.hull.get_or_insert(addresses.clone());
            *hull = hull.start.min(addresses.start)..hull.end.max(addresses.end);
        }
    }
}
