//! How much of each byte count rests on folios whose size is not confirmed.

use std::{collections::HashMap, ops::Range};

use faultscope_trace::{Bounds, ByteBounds};
use rangemap::RangeSet;

use super::sizes::Size;

/// A count is reported while at most this share of it is in doubt. That keeps it within 5%.
const MAX_DOUBT_PERCENT: u64 = 4;

/// The same events are added up three ways.
#[derive(Default)]
pub struct Totals {
    /// With one page for each folio.
    least: Sums,
    /// With the confirmed folios only.
    confirmed: Sums,
    /// With each folio at its largest.
    most: Sums,
}

type Count = fn(&Sums) -> u64;

/// In pages.
#[derive(Default)]
struct Sums {
    loaded: u64,
    reloaded: u64,
    evicted: u64,
    /// By the file's index.
    ever_cached: HashMap<u32, RangeSet<u64>>,
}

impl Totals {
    pub fn add(&mut self, file: u32, index: u64, size: Size, evicted: bool) {
        let pages = index..index.saturating_add(1 << size.order);
        self.least.add(file, index..index.saturating_add(1), evicted);
        if size.is_confirmed {
            self.confirmed.add(file, pages.clone(), evicted);
        }
        self.most.add(file, pages, evicted);
    }

    /// The bounds of the counts that are in doubt. A capture that lacks events has no upper bound.
    pub fn bounds(&self, page_size: u64, lacks_events: bool) -> ByteBounds {
        let is_in_doubt = |count: Count| {
            let most = count(&self.most);
            let doubt = most - count(&self.least).max(count(&self.confirmed));
            doubt * 100 > most * MAX_DOUBT_PERCENT
        };
        let bounds = |count: Count| Bounds {
            at_least: count(&self.least).saturating_mul(page_size),
            at_most: (!lacks_events).then(|| count(&self.most).saturating_mul(page_size)),
        };
        let [loaded, reloaded, evicted]: [Count; 3] =
            [|sums| sums.loaded, |sums| sums.reloaded, |sums| sums.evicted];
        ByteBounds {
            loaded_bytes: is_in_doubt(loaded).then(|| bounds(loaded)),
            // What was re-read is part of what was loaded, and is not reported without it.
            reloaded_bytes: (is_in_doubt(loaded) || is_in_doubt(reloaded))
                .then(|| bounds(reloaded)),
            evicted_bytes: is_in_doubt(evicted).then(|| bounds(evicted)),
        }
    }
}

impl Sums {
    fn add(&mut self, file: u32, pages: Range<u64>, evicted: bool) {
        if pages.is_empty() {
            return;
        }
        let (ever_cached, count) =
            (self.ever_cached.entry(file).or_default(), pages.end - pages.start);
        if evicted {
            self.evicted += count;
        } else {
            self.loaded += count;
            self.reloaded +=
                count - ever_cached.gaps(&pages).map(|new| new.end - new.start).sum::<u64>();
        }
        ever_cached.insert(pages);
    }
}
