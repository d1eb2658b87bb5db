//! The lines that hold no event: headers, and notices of lost events.

use faultscope_phases::marks::without_prefix;

use super::{EVICTION, INSERTION};
use crate::Capture;

const OVERWRITTEN: &str = "the kernel's buffer was full; enlarge it";
const UNCOUNTED: &str = "at least; the kernel's buffer was full, so enlarge it";
const PERF: &str = "perf's buffer was full; enlarge it with -m";

pub fn read(text: &str, capture: &mut Capture) {
    let text = text.trim_start_matches(['#', ' ', '\t']);
    let Some((key, value)) = text.split_once(':') else { return };
    let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
    match key.as_str() {
        "entries-in-buffer/entries-written" => {
            capture.lose(OVERWRITTEN, overwritten(value).unwrap_or(0));
        }
        "cpu" => gap(value, capture),
        // These three keys come from `perf script --header`.
        "os release" => capture.kernel = Some(value.to_owned()),
        "arch" => capture.arch = Some(value.to_owned()),
        "event" if without_prefix(value, "name").is_some() => {
            let value = value.to_ascii_lowercase();
            capture.has_insertions |= value.contains(INSERTION);
            capture.has_evictions |= value.contains(EVICTION);
        }
        _ => {}
    }
}

/// Counts the overwritten events from `KEPT/WRITTEN   #P:8`.
fn overwritten(value: &str) -> Option<u64> {
    let (kept, written) = value.split_whitespace().next()?.split_once('/')?;
    written.parse::<u64>().ok()?.checked_sub(kept.parse().ok()?)
}

/// Reads the kernel's `[LOST 7 EVENTS]` and trace-cmd's `[7 EVENTS DROPPED]`; either may lack the
/// count.
fn gap(value: &str, capture: &mut Capture) {
    let Some((_cpu, notice)) = value.split_once('[') else { return };
    let notice = notice.to_ascii_lowercase();
    if notice.contains("events") && (notice.contains("lost") || notice.contains("dropped")) {
        match first_number(&notice) {
            Some(count) => capture.lose(OVERWRITTEN, count),
            None => capture.lose(UNCOUNTED, 1),
        }
    }
}

pub fn perf_loss(body: &str, capture: &mut Capture) {
    capture.lose(PERF, first_number(body).unwrap_or(1));
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().find_map(|word| word.parse().ok())
}
