//! Which pages were used, for a trace whose mappings were emptied at each boundary.

use super::{page_set::PageSet, working_set::Evidence};

/// The kernel's default fault-around size.
const FINEST_BYTES: u64 = 64 << 10;
/// The share of the mapped pages that the resolution must account for.
const EXPLAINED: f64 = 0.99;

#[derive(Clone)]
pub struct PageUse {
    pub pages: PageSet,
    pub resolution_bytes: u64,
}

impl PageUse {
    pub fn none(page_size: u64) -> Self {
        Self { pages: PageSet::new(page_size), resolution_bytes: FINEST_BYTES.max(page_size) }
    }

    /// `None` if the span began with pages mapped, since using those raises no fault.
    pub fn of(span: &Evidence, page_size: u64, sees_faults: bool) -> Option<Self> {
        if span.mapped_at_start.bytes() > 0 {
            return None;
        }
        let mut used = Self::none(page_size);
        // A huge page (one PMD entry), which is the most that a fault maps.
        let coarsest_bytes = page_size * (page_size / 8);
        let mut near = span.touched.widened(used.resolution_bytes);
        while used.resolution_bytes < coarsest_bytes
            && span.mapped.bytes_not_in(&near) as f64
                > (1.0 - EXPLAINED) * span.mapped.bytes() as f64
        {
            used.resolution_bytes *= 2;
            near = span.touched.widened(used.resolution_bytes);
        }
        used.pages |= &span.mapped;
        used.pages |= &span.touched;
        // An evicted page is gone from the sample; it may have been used if a fault came near.
        used.pages |= &if sees_faults { span.evicted.within(&near) } else { span.evicted.clone() };
        // So is a page that the target dropped, with the neighbours that its fault had mapped.
        used.pages |= &match sees_faults {
            true => span.touched.without(&span.mapped).without(&span.evicted).in_huge_pages(),
            false => span.aged.clone(),
        };
        span.read.iter().for_each(|bytes| used.pages.insert(bytes));
        Some(used)
    }

    pub fn unite(&mut self, other: &Self) {
        self.pages |= &other.pages;
        self.resolution_bytes = self.resolution_bytes.max(other.resolution_bytes);
    }
}
