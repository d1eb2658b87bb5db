//! How much memory the copies of weights took in a set of spans, and how much of it was used.

use faultscope_phases::PhaseRole;
use faultscope_trace::HeapPart;

use crate::measure::{
    Bound, WorkingSetMethod,
    books::Books,
    copies::{INFERRED, MAX_EXPANSION, NOT_FOLLOWED},
    outline::Outline,
    usage::FOUND_AFTERWARDS,
    working_set::REFERENCED,
};

const BEING_MADE: &str = "the copies were being made, which cannot be told from using them";
const NOT_SAMPLED: &str = "the heap was not sampled at the end of the phase";

pub struct CopyUse {
    /// In RAM or in swap.
    pub held_bytes: u64,
    pub swapped_bytes: u64,
    pub used: Result<(u64, WorkingSetMethod), &'static str>,
    /// Whether the spans also made the copies, so that the same weights count in the file too.
    pub includes_making: bool,
}

impl CopyUse {
    pub fn of<'a>(outline: &Outline, books: &'a Books, spans: &[usize]) -> Result<Self, &'a str> {
        let copying = &books.copying;
        let exact = WorkingSetMethod { method: REFERENCED, bound: Bound::Exact };
        if !outline.follows_copies {
            return Err(NOT_FOLLOWED);
        } else if !(0..copying.files.len()).any(|model| copying.has_copy(model)) {
            if let Some(Err(reason)) = copying.files.iter().find(|file| file.is_err()) {
                return Err(reason);
            }
            let used = Ok((0, exact));
            return Ok(Self { held_bytes: 0, swapped_bytes: 0, used, includes_making: false });
        }
        // The grown heap holds more than the copy, and no address tells the two apart.
        let inferred = copying.inferred_heap_bytes;
        let together = |(copies, grown): (HeapPart, HeapPart)| {
            copies.plus(HeapPart {
                bytes: grown.bytes.min(inferred),
                swapped_bytes: grown.swapped_bytes.min(inferred),
                least_used_bytes: 0,
                most_used_bytes: grown.most_used_bytes.min(inferred),
            })
        };
        let (mut held, mut used, mut includes_making) = (None, Vec::new(), false);
        for &span in spans {
            let book = &books.spans[span];
            let [made, counted] = [false, true].map(|shows_use| book.heap(shows_use).map(together));
            if let Some(reason) = book.heap_failure.as_ref().filter(|_| made.or(counted).is_none())
            {
                return Err(reason);
            }
            let is_loading = outline.timeline.role(span) == PhaseRole::Loading;
            let is_making = made.is_some() || (is_loading && counted.is_some());
            let seen = made
                .into_iter()
                .chain(counted)
                .chain(book.has_boundary_sample.then(HeapPart::default));
            held = seen.chain(held).reduce(HeapPart::peak);
            includes_making |= is_making;
            used.extend(counted.filter(|part| !is_making && part.bytes > 0));
        }
        let held =
            held.ok_or(if books.has_no_samples(spans) { FOUND_AFTERWARDS } else { NOT_SAMPLED })?;
        let used = match used.iter().max_by_key(|part| part.most_used_bytes) {
            None if includes_making => Err(BEING_MADE),
            None => Ok((0, exact)),
            Some(most) => {
                let is_all = most.most_used_bytes >= held.bytes / 100 * 99;
                // Swapping loses accessed bits, and the union of several spans is unknown.
                let ended_unseen =
                    spans.iter().any(|&span| books.spans[span].heap_failure.is_some());
                let is_partial =
                    !is_all && (held.swapped_bytes > 0 || used.len() > 1 || ended_unseen);
                let (bytes, bound) = match most.least_used_bytes {
                    least if is_partial && inferred == 0 => (least, Bound::Lower),
                    _ if is_partial => (most.most_used_bytes, Bound::Lower),
                    least if least >= most.most_used_bytes / 100 * 99 => {
                        (most.most_used_bytes, Bound::Exact)
                    }
                    _ => (most.most_used_bytes, Bound::Upper),
                };
                let method = if inferred > 0 { INFERRED } else { REFERENCED };
                Ok((bytes, WorkingSetMethod { method, bound }))
            }
        };
        Ok(Self {
            held_bytes: held.bytes,
            swapped_bytes: held.swapped_bytes,
            used,
            includes_making,
        })
    }

    /// All the weights in use: the copies together with `of_files`, the files' working set.
    pub fn with_files(&self, of_files: Option<(u64, Bound)>) -> Option<(u64, Bound)> {
        let (copied, method) = match self.used {
            Ok(used @ (1.., _)) => used,
            // Copies from an earlier phase may have been used too.
            Err(_) if of_files?.0 < self.held_bytes / MAX_EXPANSION => {
                return of_files.filter(|files| files.0 > 0).map(|files| (files.0, Bound::Lower));
            }
            _ => return of_files,
        };
        Some(match of_files {
            None => (copied, Bound::Lower),
            Some(files) if self.includes_making && files.0 >= copied => files,
            Some(_) if self.includes_making => (copied, method.bound),
            Some((bytes, bound)) => (bytes.saturating_add(copied), bound.max(method.bound)),
        })
    }
}
