//! The distinct bytes of a model that a span used. A cached, mapped page raises no event, so this
//! rests on samples of the page tables, and no one method is right everywhere.

use std::ops::Range;

use rangemap::RangeSet;

use super::{Bound, WorkingSetMethod, layout::length, page_set::PageSet};

/// An effect below this share of the figure does not change its method or bound.
const NEGLIGIBLE: f64 = 0.01;

/// Accessed bits, cleared at the span's start and counted at its end.
pub const REFERENCED: &str = "referenced";
/// Every page that was mapped at either end of the span, or came or went during it.
const MAPPED_OR_LOADED: &str = "mapped-or-loaded";
/// The accessed bits, and every page whose bit the target cleared.
const REFERENCED_OR_AGED: &str = "referenced-or-aged";
/// The ranges that read calls returned.
const READ: &str = "read";
/// The pages that were mapped again after the mappings had been emptied.
const PAGES: &str = "pages";

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub bytes: u64,
    pub method: WorkingSetMethod,
    /// The figure to use when a lower bound is needed.
    floor_bytes: u64,
    /// The figure to use when an upper bound is needed, if there is one.
    ceiling_bytes: Option<u64>,
}

impl Estimate {
    pub const NOTHING: Self = Self::new(0, REFERENCED, Bound::Exact);

    const fn new(bytes: u64, method: &'static str, bound: Bound) -> Self {
        let ceiling_bytes = if matches!(bound, Bound::Lower) { None } else { Some(bytes) };
        Self {
            bytes,
            method: WorkingSetMethod { method, bound },
            floor_bytes: bytes,
            ceiling_bytes,
        }
    }

    /// The kernel maps a touched page's neighbours with it.
    pub fn of_pages(bytes: u64) -> Self {
        Self::new(bytes, PAGES, if bytes == 0 { Bound::Exact } else { Bound::Upper })
    }

    fn with_part_missing(self) -> Self {
        let method = if self.method.method == READ { READ } else { REFERENCED };
        Self::new(self.floor_bytes, method, Bound::Lower)
    }

    /// Makes this a lower bound if part of the whole is missing, for the reason in `unknown`.
    pub fn of_whole(self, unknown: Option<&str>) -> Result<Self, &str> {
        match unknown {
            None => Ok(self),
            Some(reason) if self.floor_bytes == 0 => Err(reason),
            Some(_) => Ok(self.with_part_missing()),
        }
    }

    /// Adds the estimates of two sets with no byte in common. The larger names the method.
    pub fn plus(self, other: Self) -> Self {
        let floor_bytes = self.floor_bytes + other.floor_bytes;
        let ceiling_bytes = self.ceiling_bytes.zip(other.ceiling_bytes).map(|(a, b)| a + b);
        let larger = if other.bytes > self.bytes { other } else { self };
        let bound = self.method.bound.max(other.method.bound);
        let sum = Self {
            floor_bytes,
            ..Self::new(self.bytes + other.bytes, larger.method.method, bound)
        };
        // Under memory pressure the lower bound is far too low, so the upper bound is more useful.
        let is_under_pressure = [self, other]
            .iter()
            .any(|part| matches!(part.method.method, MAPPED_OR_LOADED | REFERENCED_OR_AGED));
        match ceiling_bytes {
            _ if bound != Bound::Lower => sum,
            Some(bytes) if is_under_pressure => {
                Self { floor_bytes, ..Self::new(bytes, MAPPED_OR_LOADED, Bound::Upper) }
            }
            _ => Self { ceiling_bytes, ..sum.with_part_missing() },
        }
    }
}

/// The bytes that can still be used in place, because known copies have replaced the rest.
#[derive(Clone, Copy)]
pub struct Uncopied {
    pub bytes: u64,
    /// `bytes`, plus everything that may share a large folio with them.
    pub with_neighbours_bytes: u64,
}

/// The events and samples of one file in one span.
pub struct Evidence {
    pub mapped_at_start: PageSet,
    /// Pages that were mapped in any of the span's samples.
    pub mapped: PageSet,
    /// Each sampled mapping's part of the file, and how many of its bytes were referenced.
    pub referenced: Vec<(Range<u64>, u64)>,
    /// Pages that were mapped by a fault of their own, or by populate or mlock.
    pub faulted: PageSet,
    /// Pages that had a fault of their own. Kept only when pages are sampled.
    pub touched: PageSet,
    pub inserted: PageSet,
    pub evicted: PageSet,
    /// Pages whose accessed bits the target may have cleared.
    pub aged: PageSet,
    /// Pages that faults may have mapped after the last sample.
    unseen_neighbours: PageSet,
    /// Whether reclaim may have cleared accessed bits.
    pub was_reclaiming: bool,
    pub read: RangeSet<u64>,
    /// Whether the target's threads were stopped for every sample.
    pub all_held: bool,
    pub unsampled: Option<String>,
    /// Sampled bytes in huge pages, each of which one touch marks as a whole.
    pub huge_bytes: u64,
    pub uncopied: Option<Uncopied>,
    pub was_populated: bool,
    /// Whether the accessed bits were cleared after the last populating.
    pub is_count_restarted: bool,
}

impl Evidence {
    pub fn new(page_size: u64) -> Self {
        let none = PageSet::new(page_size);
        Self {
            mapped_at_start: none.clone(),
            mapped: none.clone(),
            referenced: Vec::new(),
            faulted: none.clone(),
            touched: none.clone(),
            inserted: none.clone(),
            evicted: none.clone(),
            aged: none.clone(),
            unseen_neighbours: none,
            was_reclaiming: false,
            read: RangeSet::new(),
            all_held: true,
            unsampled: None,
            huge_bytes: 0,
            uncopied: None,
            was_populated: false,
            is_count_restarted: false,
        }
    }

    pub fn is_of_mapping(&self) -> bool {
        !self.referenced.is_empty() || self.faulted.bytes() > 0
    }

    /// The bytes that the engine itself read or touched, as opposed to having them populated.
    pub fn read_or_touched_bytes(&self) -> u64 {
        let touched = match (self.was_populated, self.is_count_restarted) {
            (true, false) => 0,
            (true, true) => self.referenced_bytes().0,
            // Under pressure the pages that were touched first are gone again.
            (false, _) => self
                .referenced_bytes()
                .0
                .max(self.faulted.bytes())
                .max(self.inserted.within(&self.evicted).bytes()),
        };
        touched.max(self.read.iter().map(length).sum())
    }

    pub fn estimate(&self, file_size: u64) -> Estimate {
        let mut estimate = if !self.is_of_mapping() {
            Estimate::new(self.read.iter().map(length).sum(), READ, Bound::Exact)
        } else if self.is_under_pressure() && self.faulted.bytes() + self.inserted.bytes() == 0 {
            // Nothing was loaded back, so the evicted pages most likely belong to an earlier phase.
            let lower = self.by_accessed_bits().with_part_missing();
            Estimate { ceiling_bytes: Some(self.superset().bytes().min(file_size)), ..lower }
        } else if self.is_under_pressure() {
            let upper = Estimate::new(self.superset().bytes(), MAPPED_OR_LOADED, Bound::Upper);
            Estimate { floor_bytes: self.by_accessed_bits().bytes, ..upper }
        } else {
            let unmapped = |bytes| length(bytes) - self.mapped.bytes_within(bytes);
            let only_read = Estimate::new(self.read.iter().map(unmapped).sum(), READ, Bound::Exact);
            self.with_aged(self.by_accessed_bits()).plus(only_read)
        };
        estimate.bytes = estimate.bytes.min(file_size);
        estimate.floor_bytes = estimate.floor_bytes.min(file_size);
        estimate
    }

    /// For a span with every fault recorded but no last sample. Under memory pressure accessed bits
    /// are not used anyway, and the huge pages around the faults cover all that the sample would
    /// have added. Returns whether the span can do without it.
    pub fn do_without_last_sample(&mut self) -> bool {
        let can = self.is_under_pressure() && self.faulted.bytes() > 0;
        if can {
            self.unseen_neighbours = self.faulted.in_huge_pages();
        }
        can
    }

    /// Reclaim clears accessed bits and evicts pages, so the bits would undercount.
    fn is_under_pressure(&self) -> bool {
        let populated = if self.is_count_restarted { self.faulted.bytes() } else { 0 };
        self.evicted.bytes() as f64 > NEGLIGIBLE * self.referenced_bytes().0.max(populated) as f64
    }

    /// Every page that the span can have used.
    fn superset(&self) -> PageSet {
        let mut pages = self.mapped.clone();
        for more in [
            &self.mapped_at_start,
            &self.faulted,
            &self.inserted,
            &self.evicted,
            &self.aged,
            &self.unseen_neighbours,
        ] {
            pages |= more;
        }
        self.read.iter().for_each(|bytes| pages.insert(bytes));
        pages
    }

    /// Any page that the target aged may have been used before that.
    fn with_aged(&self, counted: Estimate) -> Estimate {
        if self.aged.bytes() as f64 <= NEGLIGIBLE * counted.bytes as f64 {
            return counted;
        }
        let mut lost = self.mapped_at_start.clone();
        lost |= &self.faulted;
        let lost = lost.without(&self.mapped).without(&self.aged);
        let is_count_whole = self.all_held && !self.was_reclaiming && !self.referenced_bytes().1;
        let most = self.referenced_bytes().0 + self.aged.bytes() + lost.bytes();
        let bytes = self.superset().bytes().min(if is_count_whole { most } else { u64::MAX });
        let floor_bytes = counted.bytes.min(bytes);
        Estimate { floor_bytes, ..Estimate::new(bytes, REFERENCED_OR_AGED, Bound::Upper) }
    }

    fn by_accessed_bits(&self) -> Estimate {
        let (referenced, overlapping) = self.referenced_bytes();
        let bytes = referenced.max(self.faulted.bytes());
        // A small tensor that is used in place can mark the copied ones in its folio too.
        let is_from_neighbours = |uncopied: &Uncopied| {
            (uncopied.bytes + 1..=uncopied.with_neighbours_bytes).contains(&bytes)
        };
        if let Some(uncopied) = self.uncopied.filter(is_from_neighbours) {
            return Estimate::new(uncopied.bytes, REFERENCED, Bound::Upper);
        }
        let matters = |effect: u64| effect as f64 > NEGLIGIBLE * bytes as f64;
        let mut known = self.mapped_at_start.clone();
        known |= &self.faulted;
        // The pages known by their faults are a sample of all, since each brought its neighbours.
        let left_share = known.bytes_not_in(&self.mapped) as f64 / known.bytes().min(bytes) as f64;
        let bound = if !self.all_held
            // Pages that left the page table took their bits with them.
            || left_share > NEGLIGIBLE
            || ((overlapping || self.was_reclaiming) && matters(self.mapped.bytes().saturating_sub(bytes)))
            // A fault sets its page's bit, so someone else has cleared that.
            || (!self.was_populated && matters(bytes - referenced))
        {
            Bound::Lower
        } else if matters(self.mapped.bytes_not_in(&known))
            || (bytes > 0
                && matters(self.huge_bytes)
                && matters(self.mapped.bytes().saturating_sub(bytes)))
        {
            // The kernel maps a touched page's neighbours too, and marks them all as accessed.
            Bound::Upper
        } else {
            Bound::Exact
        };
        Estimate::new(bytes, REFERENCED, bound)
    }

    /// The union of overlapping mappings is unknown, so only the largest counts. Also returns
    /// whether any was left out.
    fn referenced_bytes(&self) -> (u64, bool) {
        let mut largest_first: Vec<_> = self.referenced.iter().collect();
        largest_first.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let (mut counted, mut total, mut left_out) = (RangeSet::new(), 0, false);
        for (range, bytes) in largest_first {
            if *bytes == 0 || range.is_empty() {
                continue;
            }
            if counted.overlaps(range) {
                left_out = true;
            } else {
                counted.insert(range.clone());
                total += bytes;
            }
        }
        (total, left_out)
    }
}

/// The working set of several spans in one file.
pub fn merge(spans: &[&Evidence], file_size: u64) -> Estimate {
    let used: Vec<_> = (spans.iter().map(|&span| (span, span.estimate(file_size))))
        .filter(|(_, estimate)| estimate.bytes > 0 || estimate.ceiling_bytes != Some(0))
        .collect();
    let Some(&(span, largest)) = used.iter().max_by_key(|(_, estimate)| estimate.bytes) else {
        return Estimate::NOTHING;
    };
    if used.len() == 1 {
        largest
    } else if largest.method.method == REFERENCED {
        // Counts of accessed bits have no union; the other two methods know which pages they count.
        largest.with_part_missing()
    } else if used.iter().all(|(span, _)| !span.is_of_mapping()) {
        let read: RangeSet<u64> = used.iter().flat_map(|(span, _)| span.read.clone()).collect();
        Estimate::new(read.iter().map(length).sum(), READ, Bound::Exact)
    } else {
        let mut pages = span.superset();
        used.iter().for_each(|(span, _)| pages |= &span.superset());
        let upper = Estimate::new(pages.bytes().min(file_size), MAPPED_OR_LOADED, Bound::Upper);
        let floors = used.iter().map(|(_, estimate)| estimate.floor_bytes);
        Estimate { floor_bytes: floors.max().unwrap_or(0), ..upper }
    }
}
