//! The report's keys for time that was found by sampling.

use schemars::JsonSchema;
use serde::Serialize;

/// Where the threads' time in their own code went. Time in the kernel is not sampled.
#[derive(Debug, Serialize, JsonSchema)]
pub struct CpuProfile {
    /// How many samples of the registers it rests on.
    pub samples: u64,
    /// The share of the sampled time that was placed in a known part of a model file.
    pub placed_share: f64,
    /// On weights, in their mapping or in a copy whose place is known.
    pub weights: CpuShare,
    /// In the heap that holds copies whose places are unknown, or may. Not all of it is weights.
    pub heap_copies: CpuShare,
    /// In a loop that waits for other threads.
    pub spinning: CpuShare,
    /// In no weight: attention over the context, choosing a token, the engine's own logic.
    pub other: CpuShare,
    /// The time in `weights` by kind of tensor, all layers together, the costliest first. A kind
    /// with no sample is left out.
    pub kinds: Vec<KindTime>,
    /// The time on each layer.
    pub layers: Vec<LayerTime>,
    /// The time on each expert.
    pub experts: Vec<ExpertTime>,
}

/// CPU time, summed over the threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CpuShare {
    /// CPU time, by the samples.
    pub cpu_ns: u64,
    /// The true time is within this of `cpu_ns`, 19 times in 20.
    pub cpu_error_ns: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct KindTime {
    /// With `*` for the layer's number.
    pub name: String,
    /// An index into the report's `files`: that of the first such tensor.
    pub file: usize,
    /// How many tensors are of this kind.
    pub tensors: u64,
    /// Their size together.
    pub size_bytes: u64,
    #[serde(flatten)]
    pub time: CpuShare,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LayerTime {
    /// What its tensors' names begin with, such as `blk.3`.
    pub name: String,
    /// The layer's number, as in its tensors' names.
    pub layer: u32,
    #[serde(flatten)]
    pub time: CpuShare,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ExpertTime {
    /// The layer's number, as in its tensors' names.
    pub layer: u32,
    /// The expert's number in its layer, from 0.
    pub expert: u32,
    #[serde(flatten)]
    pub time: CpuShare,
}

/// A phase's `weight_bytes_per_second` beside what the machine's memory gives.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryUse {
    /// How many threads memory was timed with: as many as the phase kept busy.
    pub threads: u32,
    /// How fast that many threads read from memory.
    pub memory_bytes_per_second: u64,
    /// From 0 to 1, unless `exceeded_because` gives a reason.
    pub share: f64,
    /// Present if `share` is over 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exceeded_because: Option<&'static str>,
}

impl CpuProfile {
    pub fn sampled_ns(&self) -> u64 {
        [self.weights, self.heap_copies, self.spinning, self.other]
            .iter()
            .map(|part| part.cpu_ns)
            .sum()
    }

    /// This much of its time, with the error that so many of its samples have.
    pub fn time_of(&self, cpu_ns: u64) -> CpuShare {
        let period_ns = self.sampled_ns() / self.samples;
        CpuShare::new(cpu_ns, cpu_ns as f64 * period_ns as f64, period_ns)
    }

    /// Placed or not.
    pub fn on_weights_ns(&self) -> u64 {
        self.weights.cpu_ns + self.heap_copies.cpu_ns
    }
}

impl CpuShare {
    /// `variance` is the sum of the squares of the samples' periods.
    pub(super) fn new(cpu_ns: u64, variance: f64, mean_period_ns: u64) -> Self {
        /// A count is within this many standard deviations of its mean, 19 times in 20.
        const DEVIATIONS: f64 = 2.0;
        /// As surely, what got no sample would not have got this many on average.
        const MISSED_SAMPLES: u64 = 3;
        Self {
            cpu_ns,
            cpu_error_ns: (MISSED_SAMPLES * mean_period_ns)
                .max((DEVIATIONS * variance.sqrt()) as u64),
        }
    }

    /// For times of different samples, whose errors are independent.
    pub fn plus(self, other: Self) -> Self {
        let cpu_error_ns = (self.cpu_error_ns as f64).hypot(other.cpu_error_ns as f64) as u64;
        Self { cpu_ns: self.cpu_ns + other.cpu_ns, cpu_error_ns }
    }
}
