//! The kernel reads a chosen expert's neighbours with it, and they push out experts that are in use.

use faultscope_text::units::Bytes;

use super::{MIB, burden};
use crate::measure::{Finding, Report};

const MIN_BYTES: u64 = 64 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    let experts = report.expert_use.as_ref()?;
    let (needed, wasted) = (experts.needed_bytes?, experts.wasted_bytes?);
    // If nothing is evicted, readahead loads each expert only once, and it may be needed later.
    let reloaded = report.steady_phase()?.row.measures.counts.reloaded_bytes?;
    if wasted.min(reloaded) < MIN_BYTES || wasted < needed / 2 {
        return None;
    }
    let each = |bytes: u64| Bytes(bytes / experts.tokens.max(1));
    let message = format!(
        "The kernel reads experts that were not chosen: a token loaded {} of those, beside {} of its own.",
        each(wasted),
        each(needed)
    );
    let are_paged = report.pinning.as_ref().map_or(report.is_paged, |own| own.experts.is_some());
    let advice = match are_paged {
        false => {
            "Run it as `faultscope pin -- COMMAND`, or trace it with --pin auto, which fetches just the chosen experts."
        }
        true => {
            "The engine reaches experts before the pager does: run the pager as root, or leave it a CPU, or lower the device's read_ahead_kb."
        }
    };
    let cost_ns = burden::storage_ns(&report.steady_phase()?.row, wasted.min(reloaded));
    let finding = Finding::new("wasted-readahead", message, advice).costing(cost_ns);
    Some(finding.with("needed_bytes", needed).with("wasted_bytes", wasted))
}
