//! Sums of samples.

use std::iter::Sum;

use faultscope_trace::{CpuSample, Work};

use super::CpuShare;

#[derive(Clone, Copy, Default)]
pub struct Sampled {
    pub samples: u64,
    pub cpu_ns: u64,
    /// The sum of the periods' squares.
    variance: f64,
}

/// A phase's samples, by what they found.
#[derive(Clone, Copy, Default)]
pub struct CpuBook {
    pub weights: Sampled,
    pub heap: Sampled,
    pub spinning: Sampled,
    pub other: Sampled,
}

impl Sampled {
    pub fn add(&mut self, period_ns: u64) {
        *self =
            self.plus(Self { samples: 1, cpu_ns: period_ns, variance: (period_ns as f64).powi(2) });
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            samples: self.samples + other.samples,
            cpu_ns: self.cpu_ns + other.cpu_ns,
            variance: self.variance + other.variance,
        }
    }

    /// `all` are the samples that these are among.
    pub fn share(self, all: Self) -> CpuShare {
        CpuShare::new(self.cpu_ns, self.variance, all.cpu_ns / all.samples.max(1))
    }
}

impl Sum for Sampled {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::plus)
    }
}

impl CpuBook {
    pub fn add(&mut self, sample: &CpuSample) {
        let part = match sample.work {
            Work::Weights(_) => &mut self.weights,
            Work::Heap { .. } => &mut self.heap,
            Work::Spinning => &mut self.spinning,
            Work::Other => &mut self.other,
        };
        part.add(sample.period_ns);
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            weights: self.weights.plus(other.weights),
            heap: self.heap.plus(other.heap),
            spinning: self.spinning.plus(other.spinning),
            other: self.other.plus(other.other),
        }
    }

    pub fn all(&self) -> Sampled {
        [self.weights, self.heap, self.spinning, self.other].into_iter().sum()
    }
}
