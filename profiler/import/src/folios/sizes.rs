//! The largest size that each folio can have had.
//!
//! A folio is aligned to its size, both in its file and in physical memory, and it ends before the
//! next folio that is cached at the same time.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::Folio;

/// A file's index in the capture, and a page's index in that file.
type Place = (u32, u64);

#[derive(Clone, Copy)]
pub struct Size {
    /// The folio has at most 2^order pages.
    pub order: u8,
    /// Whether it reaches exactly to the next folio, or had room for one page only. A smaller folio
    /// has that physical alignment only by chance, and stays unconfirmed otherwise, so wrongly
    /// confirmed bytes come with about as many unconfirmed ones.
    pub is_confirmed: bool,
}

/// A folio whose size a later neighbour may still limit.
struct Open {
    /// The index of its event.
    event: usize,
    folio: Folio,
    /// The pages from its start to that of the nearest folio above it.
    room: u64,
    /// Part of it was evicted, so a folio within it is no longer a limit.
    was_split: bool,
}

#[derive(Default)]
pub struct Sizes {
    max_order: u32,
    /// One for each event.
    sizes: Vec<Size>,
    cached: BTreeMap<Place, Open>,
    /// The folios that were evicted without an insertion. They were all cached at the start.
    cached_at_start: BTreeMap<Place, Open>,
    seen: BTreeSet<Place>,
    /// Whether a page was inserted twice with no eviction between.
    pub lacks_evictions: bool,
}

impl Sizes {
    pub fn new(page_size: u64) -> Self {
        // The largest folio is a huge page: what one page of 8-byte entries maps.
        Self { max_order: (page_size / 8).ilog2(), ..Self::default() }
    }

    /// Takes events in order of time.
    pub fn add(&mut self, place: Place, folio: &Folio) {
        let event = self.sizes.len();
        self.sizes.push(Size { order: 0, is_confirmed: false });
        let open = |next: Option<&Place>| {
            let room = next.map_or(u64::MAX, |next| (next.1 - place.1).max(1));
            Open { event, folio: *folio, room, was_split: false }
        };
        let above = (place.0, place.1.saturating_add(1))..=(place.0, u64::MAX);
        let earlier = self.cached.remove(&place);
        if let Some(earlier) = &earlier {
            self.sizes[earlier.event] = earlier.size(place, self.max_order);
        }
        match (folio.evicted, earlier) {
            (true, Some(inserted)) => self.sizes[event] = self.sizes[inserted.event],
            (true, None) => {
                if let Some((&start, around)) = below(&mut self.cached, place) {
                    around.was_split |=
                        place.1 - start.1 < 1 << around.size(start, self.max_order).order;
                }
                let open = open(self.seen.range(above).next());
                if let Some(earlier) = insert(&mut self.cached_at_start, place, open) {
                    self.sizes[earlier.event] = earlier.size(place, self.max_order);
                }
            }
            (false, earlier) => {
                self.lacks_evictions |= earlier.is_some();
                let open = open(self.cached.range(above).next().map(|(next, _)| next));
                insert(&mut self.cached, place, open);
            }
        }
        self.seen.insert(place);
    }

    /// In the order of the events.
    pub fn finish(mut self) -> impl Iterator<Item = Size> {
        for (&place, open) in self.cached.iter().chain(&self.cached_at_start) {
            self.sizes[open.event] = open.size(place, self.max_order);
        }
        self.sizes.into_iter()
    }
}

impl Open {
    fn size(&self, (_, index): Place, max_order: u32) -> Size {
        if let Some(order) = self.folio.order {
            return Size { order, is_confirmed: true };
        }
        let fitting = index.trailing_zeros().min(self.room.ilog2()).min(max_order) as u8;
        let order = fitting.min(self.folio.frame_alignment);
        Size { order, is_confirmed: fitting == 0 || self.room == 1 << order }
    }
}

fn below(folios: &mut BTreeMap<Place, Open>, place: Place) -> Option<(&Place, &mut Open)> {
    folios.range_mut((place.0, 0)..place).next_back()
}

/// Limits the size of the preceding folio, and returns any folio that the new one replaces.
fn insert(folios: &mut BTreeMap<Place, Open>, place: Place, open: Open) -> Option<Open> {
    if let Some((start, neighbour)) = below(folios, place).filter(|(_, open)| !open.was_split) {
        neighbour.room = neighbour.room.min(place.1 - start.1);
    }
    folios.insert(place, open)
}
