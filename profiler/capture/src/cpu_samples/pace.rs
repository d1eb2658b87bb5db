//! Chooses how often to sample.

use faultscope_host::options::SampleRate;
use faultscope_trace::Work;

/// A thread works for this many times the measured cost of a sample between two of them. The full
/// cost is about a third higher, with the caches that it disturbs and its handling here.
const SPARSE_TIMES_COST: u64 = 400;
const DENSE_TIMES_COST: u64 = 75;
/// However cheap samples are, more than these would only make the trace larger.
const MIN_SPARSE_NS: u64 = 5_000_000;
const MIN_DENSE_NS: u64 = 250_000;
const MAX_PERIOD_NS: u64 = 100_000_000;
/// A pass takes at least its bytes over this speed in CPU time, which should get this many samples.
const FAST_THREAD_BYTES_PER_NS: u64 = 25;
const SAMPLES_PER_PASS: u64 = 32;
/// Periods in this ratio are as far from being in step, with each other or an engine, as any can be.
const GOLDEN_SHARE: f64 = 0.618_033_988_7;
/// This many samples of weights in a row, in or out of known work, change the rate.
const CONVINCING_SAMPLES: u32 = 6;

/// The mean CPU time between a thread's samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Periods {
    /// For shares of time, which add up over many passes.
    pub sparse_ns: u64,
    /// For counting passes.
    pub dense_ns: u64,
}

impl Periods {
    pub fn choose(
        rate: SampleRate,
        sample_cost_ns: impl FnOnce() -> u64,
        model_bytes: u64,
    ) -> Self {
        if let SampleRate::PerSecond(rate) = rate {
            let period_ns = 1_000_000_000 / u64::from(rate.max(1));
            return Self { sparse_ns: period_ns, dense_ns: period_ns };
        }
        let cost_ns = sample_cost_ns();
        let sparse_ns = (cost_ns * SPARSE_TIMES_COST).clamp(MIN_SPARSE_NS, MAX_PERIOD_NS);
        let needed_ns = model_bytes / FAST_THREAD_BYTES_PER_NS / SAMPLES_PER_PASS;
        let dense_ns = needed_ns.max(cost_ns * DENSE_TIMES_COST).clamp(MIN_DENSE_NS, sparse_ns);
        Self { sparse_ns, dense_ns }
    }

    /// The first two timers make the sparse rate. A third, if one is needed, makes it dense.
    pub fn of_timers(self) -> Vec<u64> {
        let [sparse_rate, dense_rate] = [self.sparse_ns, self.dense_ns].map(|ns| 1.0 / ns as f64);
        let rates = [
            sparse_rate * GOLDEN_SHARE,
            sparse_rate * (1.0 - GOLDEN_SHARE),
            dense_rate - sparse_rate,
        ];
        rates.into_iter().filter(|&rate| rate > 0.0).map(|rate| (1.0 / rate) as u64).collect()
    }
}

/// Whether the scan must find the steps. It must until a recipe or a marker accounts for the work,
/// and again if weights are then used outside all that they show.
#[derive(Default)]
pub struct Demand {
    is_work_known: bool,
    unexplained_in_a_row: u32,
}

impl Demand {
    pub fn observe(&mut self, work: Work, is_in_known_work: bool) {
        if is_in_known_work {
            *self = Self { is_work_known: true, unexplained_in_a_row: 0 };
        } else if matches!(work, Work::Weights(_)) {
            self.unexplained_in_a_row += 1;
            self.is_work_known &= self.unexplained_in_a_row < CONVINCING_SAMPLES;
        }
    }

    pub fn wants_dense(&self) -> bool {
        !self.is_work_known
    }
}

#[cfg(test)]
mod tests {
    use faultscope_trace::Place;

    use super::*;

    #[test]
    fn the_rate_follows_the_cost_of_a_sample_and_the_size_of_the_model() {
        let choose = |cost_ns, mebibytes: u64| {
            Periods::choose(SampleRate::Auto, || cost_ns, mebibytes << 20)
        };
        assert_eq!(choose(20_000, 100), Periods { sparse_ns: 8_000_000, dense_ns: 1_500_000 });
        assert_eq!(choose(2000, 100), Periods { sparse_ns: 5_000_000, dense_ns: 250_000 });
        assert_eq!(choose(2000, 8000).of_timers().len(), 2);
        let rate: f64 = choose(20_000, 100).of_timers().iter().map(|&ns| 1.0 / ns as f64).sum();
        assert_eq!((1e-3 / rate).round(), 1500.0);
    }

    #[test]
    fn samples_are_dense_until_a_step_is_known_and_again_when_weights_are_used_outside_one() {
        let (mut demand, weights) =
            (Demand::default(), Work::Weights(Place { file: 0, offset: 0 }));
        assert!(demand.wants_dense());
        demand.observe(weights, true);
        (0..100).for_each(|_| demand.observe(Work::Other, false));
        assert!(!demand.wants_dense());
        (0..CONVINCING_SAMPLES).for_each(|_| demand.observe(weights, false));
        assert!(demand.wants_dense());
    }
}
