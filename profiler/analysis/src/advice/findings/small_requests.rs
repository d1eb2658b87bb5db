//! A load that is slow because each fault reads only a few pages from storage.

use faultscope_text::units::Bytes;

use crate::measure::{Counts, Report};

/// Any readahead asks for more pages than this.
const FEW_PAGES: u64 = 4;
const MANY_FAULTS: u64 = 500;

/// The bytes that each major fault loaded, if they were few.
pub fn bytes_each(report: &Report, counts: &Counts) -> Option<u64> {
    let faults = counts.major_faults.filter(|&faults| faults >= MANY_FAULTS)?;
    let each = counts.loaded_bytes? / faults;
    (each <= FEW_PAGES.saturating_mul(report.system.page_size?)).then_some(each)
}

/// A sentence on the cause, and the advice.
pub fn explain(report: &Report, bytes_each: u64) -> (String, &'static str) {
    let small = format!("The requests are too small, at {} a fault", Bytes(bytes_each));
    let counts = &report.total.row.measures.counts;
    if report.files.iter().any(|file| file.readahead_off) {
        let advice =
            "Drop that advice where the weights are read in order, or populate the mapping first.";
        (format!("{small}: the engine turned readahead off with madvise(MADV_RANDOM)."), advice)
    } else if counts.evicted_bytes > counts.loaded_bytes.map(|bytes| bytes / 10) {
        let advice =
            "Give it more memory: `faultscope fit` on a run with ample memory says how much.";
        let cause = "most likely because the kernel stops reading ahead when memory is short";
        (format!("{small}, {cause}."), advice)
    } else {
        let advice = "Check read_ahead_kb of the device in /sys/class/bdi; if that is not small, the \
                      engine reads out of order, and should populate the mapping first.";
        (format!("{small}: the kernel did not read ahead."), advice)
    }
}
