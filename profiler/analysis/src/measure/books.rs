//! The sums that the second pass (the ledger) accumulates over a whole trace.

use std::collections::BTreeMap;

use faultscope_trace::HeapPart;
use rangemap::RangeSet;

use super::{
    accounts::TimeSums,
    copies::Copying,
    evictions::EvictionLog,
    latency::Buckets,
    loads::LoadLog,
    page_set::PageSet,
    requests::RequestLog,
    routing::ExpertLoads,
    sampled::{CpuBook, Glimpses, Sampled, Sweeps},
    tally::{Sums, Tally},
    working_set::Evidence,
};

/// In a smaller file, readahead on the header alone can cache most of it.
const MIN_UNSEEN_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct Books {
    pub phases: Vec<PhaseBook>,
    pub spans: Vec<SpanBook>,
    pub files: Vec<FileUse>,
    pub copying: Copying,
    pub requests: RequestLog,
    pub loads: LoadLog,
    pub evictions: EvictionLog,
    pub expert_loads: ExpertLoads,
    pub sweeps: Sweeps,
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
    pub swap_stall_ns: u64,
    pub fault_handling_ns: u64,
    pub time: TimeSums,
    pub cpu: CpuBook,
    /// By stack id.
    pub stacks: BTreeMap<u32, Sums>,
}

pub struct FileBook {
    pub whole: Tally,
    /// By index; only those with events.
    pub regions: BTreeMap<u32, Box<Tally>>,
    pub loaded: PageSet,
    /// With `--working-set pages`: the runs of first touches.
    pub touches: Tally,
    pub glimpses: Glimpses,
    /// By a region's index, and an expert's number in it.
    pub experts: BTreeMap<(u32, u32), Sampled>,
}

#[derive(Default)]
pub struct SpanBook {
    pub phase: usize,
    pub steps: Vec<Sums>,
    /// By model index; only those with events or samples.
    pub evidence: BTreeMap<usize, Evidence>,
    pub has_boundary_sample: bool,
    /// Whether its ends were found only afterwards, so that any samples it has are not of it alone.
    pub lacks_own_samples: bool,
    /// Peaks of `HeapSample::copies` and `HeapSample::grown`, keyed by `shows_use` and pid.
    pub heaps: BTreeMap<(bool, u32), (HeapPart, HeapPart)>,
    /// Why a sample of the heap failed, if one did.
    pub heap_failure: Option<String>,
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
    pub read: RangeSet<u64>,
    /// The bytes whose copies are at known addresses.
    pub copied: RangeSet<u64>,
    pub copied_by_call_bytes: u64,
    pub on_device: RangeSet<u64>,
    /// During loading: faults outside the models between two faults or reads of this file.
    pub heap_faults_while_loading: u64,
}

impl Books {
    /// Whether a span's samples say something of this set of spans, which has it.
    pub fn counts_samples_of(&self, span: usize, spans: &[usize]) -> bool {
        let book = &self.spans[span];
        !book.lacks_own_samples || (book.has_boundary_sample && spans.len() == self.spans.len())
    }

    pub fn has_no_samples(&self, spans: &[usize]) -> bool {
        !spans.iter().any(|&span| self.counts_samples_of(span, spans))
    }
}

impl SpanBook {
    pub fn take_samples_from(&mut self, other: Self, are_own: bool) {
        let Self { evidence, has_boundary_sample, heaps, heap_failure, .. } = other;
        let lacks_own_samples = !are_own;
        *self = Self {
            evidence,
            has_boundary_sample,
            heaps,
            heap_failure,
            lacks_own_samples,
            ..std::mem::take(self)
        };
    }

    /// The known copies and the grown heap, summed over processes, from samples with this
    /// `shows_use`.
    pub fn heap(&self, shows_use: bool) -> Option<(HeapPart, HeapPart)> {
        let processes = self.heaps.range((shows_use, 0)..=(shows_use, u32::MAX));
        processes.map(|(_, &parts)| parts).reduce(|all, one| (all.0.plus(one.0), all.1.plus(one.1)))
    }
}

impl FileUse {
    /// Whether most of a never-mapped file entered the page cache without a traced read.
    pub fn was_loaded_unseen(&self, size: u64) -> bool {
        self.first_mapped_span.is_none()
            && self.ever_cached_bytes > size / 2
            && self.read_bytes + self.direct_bytes < self.ever_cached_bytes / 4
            && size >= MIN_UNSEEN_BYTES
    }
}

impl FileBook {
    pub fn new(page_size: u64) -> Self {
        let (whole, regions, touches, glimpses, experts) = Default::default();
        Self { whole, regions, loaded: PageSet::new(page_size), touches, glimpses, experts }
    }

    pub fn region(&mut self, index: usize) -> &mut Tally {
        self.regions.entry(index as u32).or_default()
    }
}
