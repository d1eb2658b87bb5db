//! Fault latencies: percentiles of the major ones, and a histogram of all.

use hdrhistogram::Histogram;

use super::{Latency, LatencyBucket};

/// Percentiles are within 1%, or within this many nanoseconds.
const RESOLUTION_NS: u64 = 128;
const SIGNIFICANT_DIGITS: u8 = 2;

/// Allocates on first use: most tensors of most phases have no major fault.
#[derive(Clone, Default)]
pub struct Percentiles {
    histogram: Option<Box<Histogram<u32>>>,
    max_ns: u64,
}

impl Percentiles {
    pub fn record(&mut self, latency_ns: u64) {
        self.max_ns = self.max_ns.max(latency_ns);
        let histogram = self.histogram();
        if histogram.record(latency_ns).is_err() {
            histogram.saturating_record(latency_ns);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(theirs) = &other.histogram {
            self.max_ns = self.max_ns.max(other.max_ns);
            self.histogram().add(&**theirs).expect("the histogram grows to fit");
        }
    }

    pub fn summary(&self) -> Option<Latency> {
        let histogram = self.histogram.as_ref()?;
        let at = |quantile| histogram.value_at_quantile(quantile).min(self.max_ns);
        Some(Latency { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: self.max_ns })
    }

    fn histogram(&mut self) -> &mut Histogram<u32> {
        self.histogram.get_or_insert_with(|| {
            let mut histogram =
                Histogram::new_with_bounds(RESOLUTION_NS, 2 * RESOLUTION_NS, SIGNIFICANT_DIGITS)
                    .expect("the bounds are valid");
            histogram.auto(true);
            Box::new(histogram)
        })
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
