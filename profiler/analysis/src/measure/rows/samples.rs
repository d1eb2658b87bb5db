//! A row's figures that come from the samples of the registers.

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_trace::{PhaseSource, Signal};

use super::Rows;
use crate::measure::{
    Metric, Row,
    books::PhaseBook,
    sampled::{Streaming, Workload, profile},
    timeline::{Span, overlap},
};

const NO_SAMPLES: &str = "no sample of the registers fell in it";
const NOT_A_PHASE: &str = "it is given for phases that compute";

impl Rows<'_> {
    /// `spans` is `None` for the whole run.
    pub(super) fn add_samples(
        &self,
        row: &mut Row,
        phases: &[PhaseBook],
        spans: Option<Vec<&Span>>,
    ) {
        let sampling = self.outline.gaps.check_field("cpu_profile", &[Signal::Registers]);
        let found =
            profile(self.outline, self.books, phases).ok_or(sampling.err().unwrap_or(NO_SAMPLES));
        let computes = |spans: &Vec<&Span>| {
            matches!(PhaseRole::of(&spans[0].name), PhaseRole::Working | PhaseRole::Warming)
        };
        let streaming = spans.filter(computes).ok_or(NOT_A_PHASE).and_then(|spans| {
            let (passes, working_ns) = self.passes_in(&spans);
            let is_token_by_token =
                row.tokens.map_or(spans[0].name == name::DECODE, |tokens| tokens == passes);
            let work = Workload {
                book: &phases[0],
                profile: found.as_ref().map_err(|&reason| reason)?,
                passes,
                working_ns,
                is_token_by_token,
                weights_in_use: row.weights_in_use,
                copies_in_use_bytes: row.copied_working_set_bytes,
            };
            Streaming::of(self.outline, self.books, &work)
        });
        let unmeasured = &mut row.measures.unmeasured;
        let rate = streaming
            .as_ref()
            .map(|streaming| streaming.bytes_per_second)
            .map_err(|&reason| reason);
        row.weight_bytes_per_second = unmeasured.note_metric(Metric::WeightRate, rate);
        row.memory_use =
            unmeasured.note("memory_use", streaming.and_then(|streaming| streaming.memory_use));
        row.cpu_profile = unmeasured.note("cpu_profile", found);
    }

    /// The passes over the weights, and the time that they took. A long prompt's step holds several.
    fn passes_in(&self, spans: &[&Span]) -> (u64, u64) {
        let (mut passes, mut working_ns) = (0, 0);
        for span in spans {
            let swept = self.books.sweeps.passes_during(&span.time);
            if span.steps.is_empty() {
                (passes, working_ns) = (passes + swept, working_ns + self.own_ns(span));
                continue;
            }
            let steps: u64 = span.steps.iter().map(|step| step.count).sum();
            let is_of_batches = span.steps.iter().any(|step| step.tokens > Some(step.count));
            passes += if is_of_batches { steps.max(swept) } else { steps };
            working_ns += span.steps.iter().map(|step| self.busy_ns(step)).sum::<u64>();
        }
        (passes, working_ns)
    }

    /// Why work on the weights has no steps, where nothing but the scan could have given it any.
    pub fn uncounted_work(&self) -> Option<String> {
        let relies_on_scan = match self.outline.phase_source {
            Some(PhaseSource::Scan) | None => true,
            Some(PhaseSource::Markers | PhaseSource::Output) => false,
            Some(PhaseSource::Uprobes | PhaseSource::Breakpoints) => {
                !self.outline.timeline.has_steps()
            }
        };
        (relies_on_scan && !self.books.sweeps.uncounted.is_empty())
            .then(|| self.books.sweeps.why_uncounted())
    }

    pub(super) fn has_uncounted_work(&self, span: &Span) -> bool {
        self.books.sweeps.uncounted.iter().any(|time| overlap(time, &span.time) > 0)
    }
}
