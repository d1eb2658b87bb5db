//! A set of a file's pages, addressed and measured in bytes.

use std::ops::{BitOrAssign, Range};

use roaring::RoaringBitmap;

#[derive(Clone, Debug)]
pub struct PageSet {
    pages: RoaringBitmap,
    page_size: u64,
}

impl PageSet {
    /// `page_size` is a power of two.
    pub fn new(page_size: u64) -> Self {
        Self { pages: RoaringBitmap::new(), page_size }
    }

    /// Adds every page that `bytes` touch.
    pub fn insert(&mut self, bytes: &Range<u64>) {
        if bytes.is_empty() {
            return;
        }
        match (self.page(bytes.start), self.page(bytes.end - 1)) {
            (first, last) if first == last => drop(self.pages.insert(first)),
            (first, last) => drop(self.pages.insert_range(first..=last)),
        }
    }

    pub fn remove(&mut self, bytes: &Range<u64>) {
        if !bytes.is_empty() {
            self.pages.remove_range(self.page(bytes.start)..=self.page(bytes.end - 1));
        }
    }

    /// The set, and every page that lies less than `reach` bytes from one of its pages.
    pub fn widened(&self, reach: u64) -> Self {
        let reach = reach.saturating_sub(self.page_size);
        self.map_runs(|first, last| first.saturating_sub(reach)..last + self.page_size + reach)
    }

    /// The huge pages that hold a page of the set. No folio is larger, and no fault maps more.
    pub fn in_huge_pages(&self) -> Self {
        let size = self.page_size * (self.page_size / 8);
        self.map_runs(|first, last| first / size * size..last / size * size + size)
    }

    /// Replaces each run of pages with `bytes_of` the offsets of its first and last page.
    fn map_runs(&self, bytes_of: impl Fn(u64, u64) -> Range<u64>) -> Self {
        let (mut mapped, mut runs) = (Self::new(self.page_size), self.pages.iter());
        let offset = |&page: &u32| u64::from(page) * self.page_size;
        while let Some(run) = runs.next_range() {
            mapped.insert(&bytes_of(offset(run.start()), offset(run.end())));
        }
        mapped
    }

    pub fn within(&self, other: &Self) -> Self {
        Self { pages: &self.pages & &other.pages, page_size: self.page_size }
    }

    pub fn without(&self, other: &Self) -> Self {
        Self { pages: &self.pages - &other.pages, page_size: self.page_size }
    }

    pub fn bytes(&self) -> u64 {
        self.pages.len() * self.page_size
    }

    pub fn bytes_not_in(&self, other: &Self) -> u64 {
        self.pages.difference_len(&other.pages) * self.page_size
    }

    /// How many of `bytes` lie in pages of the set.
    pub fn bytes_within(&self, bytes: &Range<u64>) -> u64 {
        if bytes.is_empty() {
            return 0;
        }
        let (first, last) = (self.page(bytes.start), self.page(bytes.end - 1));
        let whole = self.pages.range_cardinality(first..=last) * self.page_size;
        let outside = |page, bytes| if self.pages.contains(page) { bytes } else { 0 };
        whole
            - outside(first, bytes.start % self.page_size)
            - outside(last, bytes.end.wrapping_neg() % self.page_size)
    }

    fn page(&self, offset: u64) -> u32 {
        u32::try_from(offset >> self.page_size.trailing_zeros()).unwrap_or(u32::MAX)
    }
}

impl BitOrAssign<&Self> for PageSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.pages |= &other.pages;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_pages_count_by_the_byte() {
        let mut set = PageSet::new(0x100);
        set.insert(&(0x150..0x301));
        assert_eq!(set.bytes(), 0x300);
        assert_eq!(set.bytes_within(&(0..0x1000)), 0x300);
        for edge in [0xf0..0x110, 0x120..0x130, 0x3f0..0x450] {
            assert_eq!(set.bytes_within(&edge), 0x10);
        }
    }
}
