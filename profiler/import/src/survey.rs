//! Properties that need a pass over the whole capture: its page size, the usual gap between
//! consecutive pages, and how far each file reaches.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use faultscope_text::units::Bytes;
use hdrhistogram::Histogram;

use super::{
    Capture,
    record::{Folio, Item, Position},
};

pub const SMALLEST_PAGE: u64 = 4096;
const LARGER_PAGES: [u64; 2] = [64 << 10, 16 << 10];
/// Fewer offsets than this could all be multiples of a larger page by chance.
const CONVINCING_OFFSETS: u64 = 16;

/// A gap of this many times the usual gap between consecutive pages is a wait for storage.
const USUAL_GAPS_PER_PAUSE: u64 = 16;
const USUAL_GAP_QUANTILE: f64 = 0.1;
const MIN_GAP_SAMPLES: u64 = 8;
const MIN_PAUSE_NS: u64 = 25_000;
const MAX_PAUSE_NS: u64 = 1_000_000;

pub struct Survey {
    /// A task that has no event for longer than this has begun another request.
    pub pause_ns: u64,
    /// The byte range of each file's last folio, keyed by the file's index.
    pub last_folios: HashMap<u32, std::ops::Range<u64>>,
}

/// Chooses the page size: the option's value, else the size that the capture states, else the
/// largest that its offsets allow.
pub fn page_size(capture: &mut Capture, option: Option<u64>) -> Result<u64> {
    // A folio is aligned to its size, so the page size must divide every offset shifted right by
    // its folio's order.
    let (mut offset_bits, mut offsets) = (0, 0);
    capture.records.for_each(|record| {
        if let Item::Folio(_, Folio { position: Position::Byte(offset @ 1..), order, .. }) =
            record.item
        {
            offset_bits |= (offset >> order.unwrap_or(0)).max(SMALLEST_PAGE);
            offsets += 1;
        }
        Ok(())
    })?;
    let fits = |size: u64| offset_bits % size == 0;
    if let Some(size) = option.or(capture.page_size) {
        ensure!(
            capture.page_size.is_none_or(|stated| stated == size),
            "it says that pages have {}; leave out --page-size",
            Bytes(capture.page_size.unwrap_or(size))
        );
        ensure!(
            size == SMALLEST_PAGE || fits(size),
            "its offsets do not fit pages of {}; leave out --page-size, or if this is Perfetto's \
             text export, which assumes 4 KiB, import the Perfetto trace itself",
            Bytes(size)
        );
        return Ok(size);
    }
    let larger = LARGER_PAGES.into_iter().find(|&size| fits(size));
    let size = larger.filter(|_| offsets >= CONVINCING_OFFSETS).unwrap_or(SMALLEST_PAGE);
    if larger.is_some() {
        capture.warnings.push(format!(
            "the capture does not give its page size, and {} is assumed; set it with --page-size",
            Bytes(size)
        ));
    }
    Ok(size)
}

pub fn survey(capture: &mut Capture, page_size: u64) -> Result<Survey> {
    let gaps = Histogram::<u64>::new_with_max(MAX_PAUSE_NS, 2)?;
    let mut gaps = [gaps.clone(), gaps];
    let mut previous = HashMap::new();
    let mut last_folios = HashMap::new();
    capture.records.for_each(|record| {
        let Item::Folio(file, folio) = record.item else { return Ok(()) };
        let bytes = folio.bytes(page_size);
        let last = last_folios.entry(file).or_insert(0..0);
        if bytes.end > last.end {
            *last = bytes.clone();
        }
        let now = (record.time_ns, record.tid, folio);
        let before = previous.insert((file, folio.evicted), now);
        let Some((then_ns, _, before)) = before.filter(|(_, tid, _)| *tid == record.tid) else {
            return Ok(());
        };
        if before.bytes(page_size).end == bytes.start {
            gaps[usize::from(folio.evicted)].saturating_record(record.time_ns - then_ns);
        }
        Ok(())
    })?;
    // Evictions come back to back even where every insertion waits for storage.
    let sampled = gaps.iter().filter(|gaps| gaps.len() >= MIN_GAP_SAMPLES);
    let usual_gap_ns =
        sampled.map(|gaps| gaps.value_at_quantile(USUAL_GAP_QUANTILE)).min().unwrap_or(0);
    Ok(Survey {
        pause_ns: (USUAL_GAPS_PER_PAUSE * usual_gap_ns).clamp(MIN_PAUSE_NS, MAX_PAUSE_NS),
        last_folios,
    })
}
