//! The signals that a capture could not record, which decide the report's null values.

use std::collections::HashMap;

use faultscope_trace::Signal;

use super::{Metric, Unmeasured};

#[derive(Default)]
pub struct Gaps {
    by_signal: HashMap<Signal, String>,
    /// Version 1 of the trace format named the report's JSON keys, where later ones name signals.
    by_key: HashMap<String, String>,
}

impl Gaps {
    pub fn add_signal(&mut self, signal: Signal, reason: String) {
        self.by_signal.insert(signal, reason);
    }

    pub fn add_version_1_key(&mut self, key: String, reason: String) {
        self.by_key.insert(key, reason);
    }

    /// Fails with the reason if the capture cannot measure `metric`.
    pub fn check(&self, metric: Metric) -> Result<(), &str> {
        // Version 1 had no keys for derived metrics, so look up the ones that they derive from.
        let named = match metric {
            Metric::SwapFaults | Metric::SwapLatency | Metric::SwapStall => {
                &[Metric::OtherMajorFaults][..]
            }
            Metric::FaultHandling => &[Metric::LatencyHistogram],
            Metric::Copied | Metric::CopiedWorkingSet => &[Metric::WorkingSet],
            Metric::UnusedLoaded => &[Metric::Loaded],
            Metric::Cached => &[Metric::Loaded, Metric::Evicted],
            _ => std::slice::from_ref(&metric),
        };
        named.iter().try_for_each(|named| self.check_field(named.field(), metric.signals()))
    }

    /// Like `check`, for a field of the run or of a file that is not a metric.
    pub fn check_field(&self, key: &str, needs: &[Signal]) -> Result<(), &str> {
        let of_signal = needs.iter().find_map(|signal| self.by_signal.get(signal));
        of_signal.or(self.by_key.get(key)).map_or(Ok(()), |reason| Err(reason))
    }

    /// Returns a field's value, or notes why it is null. A missing signal's reason comes first.
    pub fn note<T>(
        &self,
        unmeasured: &mut Unmeasured,
        key: &'static str,
        needs: &[Signal],
        value: Result<T, &str>,
    ) -> Option<T> {
        unmeasured.note(key, self.check_field(key, needs).and(value))
    }

    /// For each null metric of a row that lacks a signal, makes that the reason.
    pub fn explain(&self, row: &mut Unmeasured) {
        for &metric in Metric::ALL {
            if let (Some(_), Err(own)) = (row.noted(metric), self.check(metric)) {
                row.note_metric::<()>(metric, Err(own));
            }
        }
    }
}
