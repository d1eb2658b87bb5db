//! Reads a trace as if the scan's phases and steps had been recorded in it.

use faultscope_trace::{Event, EventKind, Fact};

use super::Plan;
use crate::measure::{books::Books, outline::Outline, timeline::overlap};

pub struct Rephaser<'a> {
    planned: &'a [(u64, Fact)],
    /// How many more of the recorded `Phase` facts stay.
    kept_phases: usize,
}

impl<'a> Rephaser<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { planned: &plan.facts, kept_phases: plan.kept_spans - 1 }
    }

    /// Passes on the planned facts up to the event's time, and then the event unless they replace it.
    pub fn pass_on(&mut self, event: Event, visit: &mut impl FnMut(Event)) {
        let fact = if let EventKind::Fact(fact) = &event.kind { Some(&**fact) } else { None };
        match fact {
            Some(Fact::Phase { .. }) if self.kept_phases > 0 => self.kept_phases -= 1,
            Some(
                Fact::Phase { .. }
                | Fact::Rename { .. }
                | Fact::Step { .. }
                | Fact::StepEnd
                | Fact::StepResumed
                | Fact::Sequences { .. }
                | Fact::Prompt { .. }
                | Fact::AlsoDecoded { .. }
                | Fact::Unawaited { .. },
            ) => return,
            _ if self.kept_phases == 0 => self.catch_up(event.run_time_ns().unwrap_or(0), visit),
            _ => {}
        }
        visit(event);
    }

    pub fn catch_up(&mut self, until_ns: u64, visit: &mut impl FnMut(Event)) {
        while let Some(((time_ns, fact), rest)) =
            self.planned.split_first().filter(|(next, _)| next.0 <= until_ns)
        {
            visit(Event { time_ns: *time_ns, kind: fact.clone().into() });
            self.planned = rest;
        }
    }
}

/// The page tables were sampled at the recorded boundaries, which are not the scan's. Those of
/// loading include the first passes, so they hold only for the run as a whole. Those of the work that
/// followed go to the span with the most steps in it.
pub fn move_samples(
    recorded: (&Outline, Books),
    kept_spans: usize,
    (outline, books): (&Outline, &mut Books),
) {
    let (recorded_spans, Books { spans: recorded_books, files, copying, .. }) =
        (&recorded.0.timeline.spans, recorded.1);
    let spans = &outline.timeline.spans;
    books.spans.iter_mut().for_each(|book| book.take_samples_from(Default::default(), false));
    let last_loading =
        spans.iter().position(|span| !span.steps.is_empty()).unwrap_or(1).saturating_sub(1);
    for (index, (span, mut book)) in recorded_spans.iter().zip(recorded_books).enumerate() {
        let shared_steps = |other: usize| {
            spans[other].steps.iter().map(|step| overlap(&step.time, &span.time)).sum::<u64>()
        };
        let (heir, is_own) = match (index + 1).cmp(&kept_spans) {
            std::cmp::Ordering::Less => (Some(index), true),
            std::cmp::Ordering::Equal => (Some(last_loading), false),
            std::cmp::Ordering::Greater => {
                // The passes before the recorded boundary may have used other weights.
                book.evidence.values_mut().for_each(|evidence| evidence.all_held = false);
                let steady = (0..spans.len()).filter(|&other| shared_steps(other) > 0);
                (steady.max_by_key(|&other| spans[other].steps.len()), true)
            }
        };
        heir.into_iter().for_each(|heir| {
            books.spans[heir].take_samples_from(std::mem::take(&mut book), is_own)
        });
    }
    (books.files, books.copying) = (files, copying);
}
