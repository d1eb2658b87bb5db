//! A row's time account.

use faultscope_phases::{PhaseRole, scan::PAUSE_NS};

use super::Rows;
use crate::measure::{
    Metric, Row, TimeAccount,
    accounts::{Coverage, TimeSums},
    books::PhaseBook,
    layout::length,
    timeline::Span,
};

impl Rows<'_> {
    pub fn coverage(&self) -> Coverage<'_> {
        let faults = self.outline.gaps.check(Metric::FaultHandling);
        let has_uploads = self.books.files.iter().any(|file| !file.on_device.is_empty());
        let has_waited = !self.has_no_device
            && self.outline.timeline.spans.iter().any(|span| span.device_wait_ns.is_some());
        Coverage {
            faults,
            storage: faults,
            has_device: has_uploads || has_waited || self.outline.may_compute_on_gpu(),
            heap_holds_weights: self.books.copying.may_have_unplaced(),
        }
    }

    pub(super) fn time_account(&self, row: &Row, book: &PhaseBook, spans: &[&Span]) -> TimeAccount {
        let sums = TimeSums {
            device_ns: row.device_wait_ns.unwrap_or(0),
            pause_ns: spans.iter().map(|span| self.pause_ns(span)).sum(),
            cpu: spans
                .iter()
                .filter_map(|span| span.cpu_time)
                .reduce(faultscope_trace::CpuTime::plus),
            ..book.time
        };
        let mut seen = self.coverage();
        if let Some(reason) =
            row.measures.unmeasured.noted(Metric::Stall).filter(|_| !self.outline.models.is_empty())
        {
            seen.storage = Err(reason);
        }
        TimeAccount::of(row.duration_ns, &sums, seen)
    }

    /// The time in which the span may have waited for a request: a pause of under a second between
    /// two requests is no `idle` span.
    fn pause_ns(&self, span: &Span) -> u64 {
        if PhaseRole::of(&span.name) == PhaseRole::Idle {
            return self.own_ns(span);
        } else if span.absorbed > 0 {
            return 0;
        }
        let starts = span
            .steps
            .iter()
            .skip(1)
            .map(|step| step.time.start)
            .chain([span.time.end.min(self.books.end_ns)]);
        let gaps = span.steps.iter().zip(starts).map(|(step, next_ns)| step.time.end..next_ns);
        gaps.filter(|gap| length(gap) >= PAUSE_NS && self.books.sweeps.is_quiet(gap))
            .map(|gap| length(&gap))
            .sum()
    }
}
