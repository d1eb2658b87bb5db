//! One model's working set in a set of spans, or why it is unknown.

use faultscope_phases::PhaseRole;

use super::{
    Metric,
    books::{Books, FileUse},
    copies::distinct_bytes,
    outline::Outline,
    page_use::PageUse,
    working_set::{self, Estimate, Evidence},
};

const COPIED: &str = "the weights were read into the engine's own memory, whose use is not seen";
const ON_GPU: &str = "the engine has a GPU open, and weights offloaded to it are not seen";
const UNMAPPED: &str = "the file was not mapped in this phase";
const ONLY_TOTAL: &str = "only a mapping's total is known; use --working-set pages";
pub const FOUND_AFTERWARDS: &str =
    "the scan finds a phase only after it has begun, too late to sample the page tables";
const NOT_EMPTIED: &str = "the mappings were not emptied when the phase began";

pub struct Usage<'a> {
    pub total: Result<Estimate, &'a str>,
    pub pages: Result<PageUse, &'a str>,
}

impl<'a> Usage<'a> {
    pub fn of(outline: &'a Outline, books: &'a Books, model: usize, spans: &[usize]) -> Self {
        if books.has_no_samples(spans) {
            return Self { total: Err(FOUND_AFTERWARDS), pages: Err(FOUND_AFTERWARDS) };
        }
        let no_events = Evidence::new(outline.page_size());
        let size = outline.models[model].layout.size;
        let was_mapped = outline.models[model].was_mapped;
        let has_known_copy = distinct_bytes(&books.files[model].copied) >= size / 2;
        let (mut seen, mut unseen) = (Vec::new(), None);
        let mut is_sampled = true;
        for &span in spans {
            let book = &books.spans[span];
            if !books.counts_samples_of(span, spans) {
                continue;
            }
            let evidence = book.evidence.get(&model).unwrap_or(&no_events);
            let computes = !book.steps.is_empty();
            // An idle span that was only inferred afterwards shares the sample before it.
            let is_idle = outline.timeline.role(span) == PhaseRole::Idle;
            if let Some(reason) = book.evidence.get(&model).and_then(|e| e.unsampled.as_deref()) {
                (unseen, is_sampled) = (Some(reason), false);
                seen.push(evidence);
            } else if was_mapped && !book.has_boundary_sample {
                unseen = Some("the page tables were not sampled at the end of the phase");
                is_sampled &= is_idle && spans.len() > 1;
            } else if outline.may_compute_on_gpu()
                && computes
                && books.files[model].on_device.is_empty()
                && !has_known_copy
                && evidence.estimate(size).bytes < size / 2
            {
                (unseen, is_sampled) = (Some(ON_GPU), false);
            } else if let Some(reason) = use_unseen(&books.files[model], span, evidence)
                // The use of a known copy is counted separately.
                .filter(|_| !books.copying.has_copy(model))
            {
                unseen = Some(reason);
                is_sampled &= reason == UNMAPPED && spans.len() > 1;
            } else {
                seen.push(evidence);
            }
        }
        let pages = match unseen.filter(|_| !is_sampled || seen.is_empty()) {
            _ if !outline.samples_pages => Err(ONLY_TOTAL),
            Some(reason) => Err(reason),
            None => used_pages(outline, &seen),
        };
        let total = match &pages {
            Ok(used) => Ok(Estimate::of_pages(used.pages.bytes_within(&(0..size)))),
            Err(_) => working_set::merge(&seen, size).of_whole(unseen),
        };
        Self { total, pages }
    }
}

fn used_pages<'a>(outline: &'a Outline, spans: &[&Evidence]) -> Result<PageUse, &'a str> {
    let sees_faults = outline.gaps.check(Metric::MinorFaults).is_ok();
    let mut all = PageUse::none(outline.page_size());
    for span in spans {
        let used = PageUse::of(span, outline.page_size(), sees_faults);
        all.unite(&used.ok_or(outline.not_dropped.as_deref().unwrap_or(NOT_EMPTIED))?);
    }
    Ok(all)
}

/// Why a span that neither mapped nor read a file may still have used it.
fn use_unseen(file: &FileUse, span: usize, evidence: &Evidence) -> Option<&'static str> {
    let is_earlier = |first: Option<usize>| first.is_some_and(|first| first < span);
    if evidence.is_of_mapping() || !evidence.read.is_empty() {
        None
    } else if is_earlier(file.first_mapped_span) {
        Some(UNMAPPED)
    } else if is_earlier(file.first_read_span) {
        Some(COPIED)
    } else if evidence.inserted.bytes() > 0
        || file.first_mapped_span.or(file.first_read_span).is_none()
    {
        Some("the target was not seen to map or read the file")
    } else {
        None
    }
}
