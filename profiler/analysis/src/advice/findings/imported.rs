//! The verdict on a page-cache capture. It has no stalls or memory readings, and often comes from a
//! phone without root, so the other rules cannot find a cause and their advice does not apply.

use faultscope_text::units::{Bytes, count};

use super::{evicted, thrashing};
use crate::measure::{Finding, Report};

const NEEDS_LESS: &str = "If memory was short, close other apps, or use a smaller quantization or a \
                          shorter context. If not, look for the engine's own fadvise or madvise.";
const FOR_MORE: &str = "Waits and the working set take `faultscope trace` on the process itself; \
                        for an Android app, that needs a debuggable build or root.";

pub fn find(report: &Report) -> Option<Finding> {
    if !report.is_page_cache_capture() {
        return None;
    }
    let bytes = bytes_in_words(report);
    if report.bounds.reloaded_bytes.is_some() {
        let message = format!(
            "The capture gives no folio sizes, and too many cannot be inferred, so it allows no \
             verdict: {bytes}."
        );
        let advice = "atrace and ftrace record the sizes. Run `adb shell atrace -b 32768 -t 30 \
                      pagecache > run.txt` while the model loads, then `faultscope import run.txt`.";
        return Some(Finding::new("inconclusive", message, advice));
    }
    if let Some(finding) = thrashing::find(report).or_else(|| evicted::find(report)) {
        return Some(Finding { advice: NEEDS_LESS.to_owned(), ..finding });
    }
    let (doubt, advice) = match report.lost_events {
        _ if !report.complete => ("is cut or damaged".to_owned(), "Record it again."),
        0 => ("shows neither waits nor the use of cached weights".to_owned(), FOR_MORE),
        lost => (format!("lost {}", count(lost, "event")), "Record it again."),
    };
    let message = format!("The capture {doubt}. It has {bytes}.");
    Some(Finding::new("inconclusive", message, advice))
}

/// Each total that is measured or bounded.
pub fn bytes_in_words(report: &Report) -> String {
    let (counts, bounds) = (&report.total.row.measures.counts, &report.bounds);
    let totals = [
        (counts.loaded_bytes, bounds.loaded_bytes, "loaded"),
        (counts.reloaded_bytes, bounds.reloaded_bytes, "re-read"),
        (counts.evicted_bytes, bounds.evicted_bytes, "evicted"),
    ];
    let phrases = totals.into_iter().filter_map(|(bytes, bounds, what)| {
        let bounds = bounds.map(|bounds| bounds.to_string());
        Some(format!("{} {what}", bytes.map(|bytes| Bytes(bytes).to_string()).or(bounds)?))
    });
    Vec::from_iter(phrases).join(", ")
}
