//! What only the whole capture tells: its page size, its pace, and how far each file reaches.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use super::{
    Capture,
    record::{Folio, Item, Position},
};
use crate::units::Bytes;

pub const SMALLEST_PAGE: u64 = 4096;
const LARGER_PAGES: [u64; 2] = [64 << 10, 16 << 10];
/// Fewer offsets than this could all be multiples of a larger page by chance.
const CONVINCING_OFFSETS: u64 = 16;

/// A gap of this many times the kernel's pace from page to page is a wait.
const PAUSE_PACES: u64 = 16;
const PACE_QUANTILE: f64 = 0.1;
const MIN_PACE_SAMPLES: u64 = 8;
const MIN_PAUSE_NS: u64 = 25_000;
const MAX_PAUSE_NS: u64 = 1_000_000;
/// So many strides that look like large folios are no chance.
const CONVINCING_STRIDES: u64 = 16;

pub struct Survey {
    /// A task that was silent for longer has begun another request.
    pub pause_ns: u64,
    /// By the file's index: the last folio in it.
    pub last_folios: HashMap<u32, std::ops::Range<u64>>,
}

/// The option's, else the capture's own, else what its offsets allow.
pub fn page_size(capture: &mut Capture, option: Option<u64>) -> Result<u64> {
    // A folio is aligned to its size, so this divides every offset if the page size does.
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
            capture.page_size.is_none_or(|own| own == size),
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
    let mut large_strides = 0;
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
        large_strides += u64::from(looks_large(&before, bytes.start, page_size));
        Ok(())
    })?;
    if large_strides >= CONVINCING_STRIDES {
        capture.warnings.push(
            "the kernel seems to cache several pages at a time, but this capture gives no folio \
             sizes, so bytes are too low and patterns unsure; record with atrace or ftrace"
                .to_owned(),
        );
    }
    // Evictions come back to back even where every insertion waits for storage.
    let sampled = gaps.iter().filter(|gaps| gaps.len() >= MIN_PACE_SAMPLES);
    let pace_ns = sampled.map(|gaps| gaps.value_at_quantile(PACE_QUANTILE)).min().unwrap_or(0);
    Ok(Survey { pause_ns: (PAUSE_PACES * pace_ns).clamp(MIN_PAUSE_NS, MAX_PAUSE_NS), last_folios })
}

/// Whether a folio of unknown size is aligned, in the file and in memory, to reach the next one.
fn looks_large(folio: &Folio, next_offset: u64, page_size: u64) -> bool {
    let offset = folio.bytes(page_size).start;
    let pages = next_offset.saturating_sub(offset) / page_size;
    folio.order.is_none()
        && pages >= 4
        && pages.is_power_of_two()
        && offset.is_multiple_of(pages * page_size)
        && u32::from(folio.frame_alignment) >= pages.ilog2()
}
