//! The sizes of folios in a capture that leaves them out, as Perfetto's does.
//!
//! `sizes` finds the largest size that each folio can have had, and whether its neighbours confirm
//! it. `totals` decides from that which byte counts can be reported, and which only bounded.

mod sizes;
mod totals;

use std::collections::HashMap;

use anyhow::Result;
use faultscope_trace::ByteBounds;
use sizes::Sizes;
use totals::Totals;

use super::{
    Capture,
    record::{Folio, Item},
    sorter::{BATCH_RECORDS, Sorter},
};

/// Readahead makes large folios from this release of Linux on.
const FIRST_KERNEL: (u32, u32) = (5, 18);
/// This many strides that look like large folios do not occur by chance.
const CONVINCING_STRIDES: u64 = 16;

/// Gives each folio its order, and returns the bounds of the counts that remain in doubt.
pub fn infer_orders(capture: &mut Capture, page_size: u64) -> Result<ByteBounds> {
    if !may_hide_large_folios(capture, page_size)? {
        return Ok(ByteBounds::default());
    }
    let index = |folio: &Folio| folio.bytes(page_size).start / page_size;
    let mut sizes = Sizes::new(page_size);
    capture.records.for_each(|record| {
        if let Item::Folio(file, folio) = record.item {
            sizes.add((file, index(&folio)), &folio);
        }
        Ok(())
    })?;
    let lacks_events = sizes.lacks_evictions || !capture.lost.is_empty();
    let mut sizes = sizes.finish();
    let (mut sized, mut totals) = (Sorter::new(BATCH_RECORDS), Totals::default());
    capture.records.for_each(|mut record| {
        if let Item::Folio(file, folio) = &mut record.item
            && let Some(size) = sizes.next()
        {
            totals.add(*file, index(folio), size, folio.evicted);
            folio.order = Some(size.order);
        }
        sized.push(record)
    })?;
    capture.records = sized;
    Ok(totals.bounds(page_size, lacks_events))
}

fn may_hide_large_folios(capture: &mut Capture, page_size: u64) -> Result<bool> {
    if capture.backend == "perfetto" {
        let release = capture.kernel.as_deref().and_then(major_and_minor);
        return Ok(release.is_none_or(|release| release >= FIRST_KERNEL));
    }
    // A kernel that has large folios prints their order, but Perfetto's text export does not.
    let (mut previous, mut strides) = (HashMap::new(), 0);
    capture.records.for_each(|record| {
        if let Item::Folio(file, folio) = record.item
            && let Some(before) = previous.insert((file, folio.evicted), folio)
        {
            strides += u64::from(looks_large(&before, folio.bytes(page_size).start, page_size));
        }
        Ok(())
    })?;
    Ok(strides >= CONVINCING_STRIDES)
}

fn major_and_minor(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

/// Whether a folio of unknown size is aligned, in the file and in memory, as it would be if it
/// reached to `next_offset`.
fn looks_large(folio: &Folio, next_offset: u64, page_size: u64) -> bool {
    let offset = folio.bytes(page_size).start;
    let pages = next_offset.saturating_sub(offset) / page_size;
    folio.order.is_none()
        && pages >= 4
        && pages.is_power_of_two()
        && offset.is_multiple_of(pages * page_size)
        && u32::from(folio.frame_alignment) >= pages.ilog2()
}
