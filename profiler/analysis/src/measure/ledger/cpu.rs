//! Charges the samples of the registers.

use faultscope_trace::{CpuSample, Work};

use super::Ledger;
use crate::measure::{layout::length, timeline::OPEN};

impl Ledger<'_> {
    pub(super) fn cpu_sample(&mut self, time_ns: u64, sample: CpuSample) {
        let (outline, span) = (self.outline, self.outline.timeline.span_at(time_ns));
        let Work::Weights(place) = sample.work else { return self.phase(span).cpu.add(&sample) };
        let in_tensor = outline
            .model_index(place.file)
            .and_then(|model| Some((model, outline.models[model].layout.region_at(place.offset)?)));
        // A header is no weight, nor is a file that was wrongly guessed to be a model.
        let Some((model, index)) = in_tensor else {
            return self.phase(span).cpu.add(&CpuSample { work: Work::Other, ..sample });
        };
        self.phase(span).cpu.add(&sample);
        let own = &outline.timeline.spans[span];
        let time = own.step_at(time_ns).map_or(&own.time, |step| &own.steps[step].time);
        let book = self.file_book(span, model);
        book.whole.cpu.add(sample.period_ns);
        book.region(index).cpu.add(sample.period_ns);
        if let Some(expert) = outline.models[model].layout.regions[index].expert_at(place.offset) {
            book.experts.entry((index as u32, expert)).or_default().add(sample.period_ns);
        }
        let end_ns = if time.end == OPEN { outline.last_fact_ns } else { time.end };
        let progress =
            time_ns.saturating_sub(time.start) as f32 / length(&(time.start..end_ns)).max(1) as f32;
        book.glimpses.add(time_ns, sample.tid, place.offset, progress);
    }
}
