//! One model's running counts, and which of its pages are cached.

use std::{collections::BTreeMap, ops::Range};

use faultscope_trace::ModelFile;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::measure::{
    layout::{Layout, length},
    page_set::PageSet,
};

/// The upper edges of the buckets of the major faults' latency, from 16 µs to 4 s.
pub const LATENCY_EDGES_NS: [u64; 10] = {
    let (mut edges, mut bucket) = ([16_000; 10], 1);
    while bucket < edges.len() {
        edges[bucket] = 4 * edges[bucket - 1];
        bucket += 1;
    }
    edges
};
/// A file whose tensors name no layer is cut into this many parts.
const EVEN_PARTS: u64 = 32;

/// Monotonic counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub loaded_bytes: u64,
    pub reloaded_bytes: u64,
    pub evicted_bytes: u64,
    pub major_faults: u64,
    pub stall_ns: u64,
    pub tokens: u64,
    pub joules: f64,
}

#[derive(Clone, Debug, Default)]
pub struct FileTotals {
    pub path: String,
    pub size_bytes: u64,
    pub cached_bytes: Option<u64>,
    pub is_mapped: bool,
    /// By the phase's number.
    pub counters: Vec<Counters>,
    /// The last bucket counts the faults that are slower than the highest edge.
    pub latency_counts: [u64; LATENCY_EDGES_NS.len() + 1],
    pub latency_sum_ns: u64,
}

/// A layer's tensors, those of no layer, or a range of a file without layers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub layer: Option<u32>,
    pub size_bytes: u64,
    pub cached_bytes: u64,
    /// This and `evicted_bytes` count from the previous `take_parts`.
    pub loaded_bytes: u64,
    pub evicted_bytes: u64,
}

pub struct RunningFile {
    pub totals: FileTotals,
    pub layout: Layout,
    layers: BTreeMap<Option<u32>, RangeSet<u64>>,
    cached: Option<PageSet>,
    ever_cached: PageSet,
    just_loaded: PageSet,
    just_evicted: PageSet,
    page_size: u64,
}

impl Counters {
    pub fn plus(self, other: Self) -> Self {
        Self {
            loaded_bytes: self.loaded_bytes + other.loaded_bytes,
            reloaded_bytes: self.reloaded_bytes + other.reloaded_bytes,
            evicted_bytes: self.evicted_bytes + other.evicted_bytes,
            major_faults: self.major_faults + other.major_faults,
            stall_ns: self.stall_ns + other.stall_ns,
            tokens: self.tokens.saturating_add(other.tokens),
            joules: self.joules + other.joules,
        }
    }
}

impl RunningFile {
    pub fn new(file: &ModelFile, page_size: u64) -> Self {
        let mut layout = Layout::new(file.size_bytes);
        layout.add(file.tensors.clone());
        let mut layers = BTreeMap::<_, RangeSet<u64>>::new();
        for region in layout.regions.iter().filter(|region| !region.bytes.is_empty()) {
            layers.entry(region.layer).or_default().insert(region.bytes.clone());
        }
        layout.close();
        let none = PageSet::new(page_size);
        Self {
            totals: FileTotals {
                path: file.path.clone(),
                size_bytes: file.size_bytes,
                ..FileTotals::default()
            },
            layout,
            layers,
            cached: None,
            ever_cached: none.clone(),
            just_loaded: none.clone(),
            just_evicted: none,
            page_size,
        }
    }

    /// Each run is a first page and a page count.
    pub fn set_cached(&mut self, runs: &[(u32, u32)]) {
        let cached = self.cached.insert(PageSet::new(self.page_size));
        for &(first, count) in runs {
            let (first, count) = (u64::from(first), u64::from(count));
            cached.insert(&(first * self.page_size..(first + count) * self.page_size));
        }
    }

    pub fn counters(&mut self, phase: usize) -> &mut Counters {
        let all = &mut self.totals.counters;
        all.resize(all.len().max(phase + 1), Counters::default());
        &mut all[phase]
    }

    pub fn clip(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start.min(self.totals.size_bytes)..bytes.end.min(self.totals.size_bytes)
    }

    /// Returns how many of the bytes had been cached before.
    pub fn insert(&mut self, bytes: &Range<u64>) -> u64 {
        let again = self.ever_cached.bytes_within(bytes);
        [&mut self.ever_cached, &mut self.just_loaded]
            .into_iter()
            .chain(&mut self.cached)
            .for_each(|set| set.insert(bytes));
        again
    }

    pub fn evict(&mut self, bytes: &Range<u64>) {
        self.cached.iter_mut().for_each(|cached| cached.remove(bytes));
        self.ever_cached.insert(bytes);
        self.just_evicted.insert(bytes);
    }

    pub fn record_latency(&mut self, latency_ns: u64) {
        let bucket = LATENCY_EDGES_NS.partition_point(|&edge| edge < latency_ns);
        self.totals.latency_counts[bucket] += 1;
        self.totals.latency_sum_ns += latency_ns;
    }

    /// Also updates `totals.cached_bytes`. Returns no parts if the cached pages are unknown.
    pub fn take_parts(&mut self) -> Vec<Part> {
        let [loaded, evicted] = [&mut self.just_loaded, &mut self.just_evicted]
            .map(|set| std::mem::replace(set, PageSet::new(self.page_size)));
        let (Some(cached), size) = (&self.cached, self.totals.size_bytes) else {
            return Vec::new();
        };
        self.totals.cached_bytes = Some(cached.bytes_within(&(0..size)));
        let part = |layer, ranges: Vec<Range<u64>>| {
            let [cached_bytes, loaded_bytes, evicted_bytes] = [cached, &loaded, &evicted]
                .map(|set| ranges.iter().map(|bytes| set.bytes_within(bytes)).sum());
            Part {
                layer,
                size_bytes: ranges.iter().map(length).sum(),
                cached_bytes,
                loaded_bytes,
                evicted_bytes,
            }
        };
        if self.layers.keys().any(Option::is_some) {
            return self
                .layers
                .iter()
                .map(|(&layer, ranges)| part(layer, ranges.iter().cloned().collect()))
                .collect();
        }
        let edge = |number: u64| (size.div_ceil(EVEN_PARTS) * number).min(size);
        (0..EVEN_PARTS)
            .map(|number| part(None, Vec::from_iter(Some(edge(number)..edge(number + 1)))))
            .collect()
    }
}
