//! Samples for many unmaps in a row. `smaps` can only be read whole, so reading it for each unmap
//! would take quadratic time.
//!
//! One reading shows the mappings whose every mapped page was used. That stays true of them, and of
//! any new one, until the bits are cleared, so `pagemap` is enough for those.

use std::collections::BTreeMap;

use faultscope_trace::{Extent, FileId, MappingSample};

/// Partly used mappings' figures stay valid for this many times as long as they took to read.
const VALID_FOR_TIMES_COST: u64 = 20;

pub struct Burst {
    /// The samples of the mappings with unused pages, by file and offset.
    partly_used: BTreeMap<(FileId, u64), MappingSample>,
    stale_at_ns: u64,
}

pub enum Known {
    /// Every page that is mapped was used.
    AllUsed,
    /// An earlier sample, which is a lower bound.
    Earlier(MappingSample),
    TooOld,
}

impl Burst {
    /// `samples` are of all the process's model mappings, and were read during `time`.
    pub fn new(samples: Vec<MappingSample>, page_size: u64, time: std::ops::Range<u64>) -> Self {
        let partly_used = samples
            .into_iter()
            .filter(|sample| sample.referenced_bytes < sample.mapped_bytes(page_size));
        Self {
            partly_used: partly_used
                .map(|sample| ((sample.extent.file, sample.extent.offset), sample))
                .collect(),
            stale_at_ns: time.end + VALID_FOR_TIMES_COST * (time.end - time.start),
        }
    }

    pub fn about(&self, extent: Extent, now_ns: u64) -> Known {
        let before_end =
            self.partly_used.range((extent.file, 0)..(extent.file, extent.range().end));
        match before_end
            .map(|(_, sample)| sample)
            .rfind(|sample| sample.extent.range().end > extent.offset)
        {
            None => Known::AllUsed,
            Some(_) if now_ns > self.stale_at_ns => Known::TooOld,
            Some(sample) => Known::Earlier(sample.clone()),
        }
    }
}
