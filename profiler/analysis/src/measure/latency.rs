//! Fault latencies: percentiles of the major ones, and a histogram of all.

use hdrhistogram::Histogram;

use super::{Latency, LatencyBucket};

/// Percentiles are within 1%, or within this many nanoseconds.
const RESOLUTION_NS: u64 = 128;
const SIGNIFICANT_DIGITS: u8 = 2;

/// Up to this many latencies are kept as a list: a histogram takes several kilobytes, and most
/// tensors have fewer major faults.
const MAX_LISTED: usize = 256;

#[derive(Clone, Default)]
pub struct Percentiles(Option<Box<Recorded>>);

#[derive(Clone)]
enum Recorded {
    Listed(Vec<u64>),
    Counted(Box<Counted>),
}

#[derive(Clone)]
struct Counted {
    histogram: Histogram<u32>,
    max_ns: u64,
}

impl Percentiles {
    pub fn record(&mut self, latency_ns: u64) {
        match &mut **self.0.get_or_insert_with(|| Box::new(Recorded::Listed(Vec::new()))) {
            Recorded::Counted(counted) => counted.record(latency_ns),
            Recorded::Listed(list) if list.len() < MAX_LISTED => list.push(latency_ns),
            Recorded::Listed(list) => {
                let counted = Counted::of(list.iter().chain([&latency_ns]));
                self.0 = Some(Box::new(Recorded::Counted(counted.into())));
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (self.0.as_deref_mut(), other.0.as_deref()) {
            (_, None) => {}
            (_, Some(Recorded::Listed(list))) => list.iter().for_each(|&ns| self.record(ns)),
            (Some(Recorded::Counted(mine)), Some(Recorded::Counted(theirs))) => {
                mine.max_ns = mine.max_ns.max(theirs.max_ns);
                mine.histogram.add(&theirs.histogram).expect("the histogram grows to fit");
            }
            (_, Some(Recorded::Counted(_))) => {
                let mine = std::mem::replace(self, other.clone());
                self.merge(&mine);
            }
        }
    }

    pub fn summary(&self) -> Option<Latency> {
        Some(match self.0.as_deref()? {
            Recorded::Listed(list) => Counted::of(list).summary(),
            Recorded::Counted(counted) => counted.summary(),
        })
    }
}

impl Counted {
    fn of<'a>(latencies_ns: impl IntoIterator<Item = &'a u64>) -> Self {
        let mut histogram =
            Histogram::new_with_bounds(RESOLUTION_NS, 2 * RESOLUTION_NS, SIGNIFICANT_DIGITS)
                .expect("the bounds are valid");
        histogram.auto(true);
        let mut counted = Self { histogram, max_ns: 0 };
        latencies_ns.into_iter().for_each(|&ns| counted.record(ns));
        counted
    }

    fn record(&mut self, latency_ns: u64) {
        self.max_ns = self.max_ns.max(latency_ns);
        if self.histogram.record(latency_ns).is_err() {
            self.histogram.saturating_record(latency_ns);
        }
    }

    fn summary(&self) -> Latency {
        let at = |quantile| self.histogram.value_at_quantile(quantile).min(self.max_ns);
        Latency { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: self.max_ns }
    }
}

/// Bucket 0 holds latencies below 1 µs; each later one ends at twice the one before.
#[derive(Clone, Default)]
pub struct Buckets {
    /// Minor, then major.
    counts: Vec<[u64; 2]>,
}

impl Buckets {
    pub fn record(&mut self, latency_ns: u64, major: bool) {
        let bucket = (latency_ns / 1000).checked_ilog2().map_or(0, |log| log as usize + 1);
        self.bucket(bucket)[usize::from(major)] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (index, [minor, major]) in other.counts.iter().enumerate() {
            let mine = self.bucket(index);
            *mine = [mine[0] + minor, mine[1] + major];
        }
    }

    /// From the first bucket in use to the last.
    pub fn list(&self) -> Vec<LatencyBucket> {
        let below_ns = |bucket: usize| 1000u64.saturating_mul(1 << bucket);
        let used = self.counts.iter().enumerate().skip_while(|(_, counts)| **counts == [0, 0]);
        used.map(|(bucket, &[minor_faults, major_faults])| LatencyBucket {
            from_ns: bucket.checked_sub(1).map_or(0, below_ns),
            below_ns: below_ns(bucket),
            major_faults,
            minor_faults,
        })
        .collect()
    }

    fn bucket(&mut self, index: usize) -> &mut [u64; 2] {
        if self.counts.len() <= index {
            self.counts.resize(index + 1, [0, 0]);
        }
        &mut self.counts[index]
    }
}
