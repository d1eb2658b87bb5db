//! The sums of a whole trace, as the second pass leaves them.

use std::collections::BTreeMap;

use super::{
    latency::Buckets,
    outline::Outline,
    page_set::PageSet,
    tally::{Sums, Tally},
    working_set::Evidence,
};

pub struct Books {
    pub phases: Vec<PhaseBook>,
    pub spans: Vec<SpanBook>,
    pub files: Vec<FileUse>,
    pub populating_calls: u64,
    pub end_ns: u64,
}

#[derive(Default)]
pub struct PhaseBook {
    /// By model index; only those with events.
    pub files: BTreeMap<usize, FileBook>,
    pub buckets: Buckets,
    pub other_major: u64,
    pub other_minor: u64,
    pub swap_faults: u64,
    pub swap_latency_ns: u64,
    pub fault_handling_ns: u64,
    pub held_ns: u64,
    /// By stack id.
    pub stacks: BTreeMap<u32, Sums>,
}

pub struct FileBook {
    pub whole: Tally,
    pub regions: Vec<Tally>,
    pub loaded: PageSet,
}

pub struct SpanBook {
    pub phase: usize,
    pub steps: Vec<Sums>,
    /// By model index; only those with events or samples.
    pub evidence: BTreeMap<usize, Evidence>,
    pub has_boundary_sample: bool,
    /// Bytes that entered the page cache, less those that left it.
    pub cache_growth: i64,
}

#[derive(Clone, Default)]
pub struct FileUse {
    pub read_bytes: u64,
    pub direct_bytes: u64,
    pub first_read_span: Option<usize>,
    pub first_mapped_span: Option<usize>,
    /// Distinct bytes that were seen in the page cache.
    pub ever_cached_bytes: u64,
}

impl FileBook {
    pub fn new(outline: &Outline, model: usize) -> Self {
        let regions = vec![Tally::default(); outline.models[model].layout.regions.len()];
        Self { whole: Tally::default(), regions, loaded: PageSet::new(outline.page_size()) }
    }

    pub fn merge(&mut self, other: &Self) {
        self.whole.merge(&other.whole);
        self.regions.iter_mut().zip(&other.regions).for_each(|(mine, theirs)| mine.merge(theirs));
        self.loaded |= &other.loaded;
    }
}
