//! Where one process has the models mapped.

use std::ops::Range;

use faultscope_trace::{Extent, FileId, Place};
use rangemap::RangeMap;

/// The same for every part of a mapping, so mappings can be split and joined freely.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Backing {
    file: FileId,
    offset_minus_address: u64,
}

#[derive(Clone, Default)]
pub struct AddressSpace(RangeMap<u64, Backing>);

impl AddressSpace {
    pub fn map(&mut self, addresses: Range<u64>, Place { file, offset }: Place) {
        if !addresses.is_empty() {
            let offset_minus_address = offset.wrapping_sub(addresses.start);
            self.0.insert(addresses, Backing { file, offset_minus_address });
        }
    }

    /// Returns the model bytes that were mapped there.
    pub fn unmap(&mut self, addresses: Range<u64>) -> Vec<Extent> {
        let removed = self.extents(&addresses);
        if !removed.is_empty() {
            self.0.remove(addresses);
        }
        removed
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        let backing = self.0.get(&address)?;
        Some(Place {
            file: backing.file,
            offset: address.wrapping_add(backing.offset_minus_address),
        })
    }

    pub fn extents(&self, addresses: &Range<u64>) -> Vec<Extent> {
        self.parts(addresses).map(|(_, extent)| extent).collect()
    }

    /// The same, each with its first address.
    pub fn parts(&self, addresses: &Range<u64>) -> impl Iterator<Item = (u64, Extent)> {
        let overlaps = self.0.overlapping(addresses).map(|(mapped, backing)| {
            let (start, end) = (mapped.start.max(addresses.start), mapped.end.min(addresses.end));
            let offset = start.wrapping_add(backing.offset_minus_address);
            (start, Extent { file: backing.file, offset, length: end.saturating_sub(start) })
        });
        overlaps.filter(|(_, extent)| extent.length > 0)
    }

    /// The mappings, or parts of them, that `other` lacks.
    pub fn missing_from(&self, other: &Self) -> Vec<(Range<u64>, Place)> {
        let mut missing = self.0.clone();
        for (addresses, backing) in other.0.iter() {
            if self.0.overlapping(addresses).all(|(_, mine)| mine == backing) {
                missing.remove(addresses.clone());
            }
        }
        missing
            .into_iter()
            .filter_map(|(addresses, _)| Some((addresses.clone(), self.place(addresses.start)?)))
            .collect()
    }

    /// From the lowest mapped address to the highest.
    pub fn hull(&self) -> Option<Range<u64>> {
        Some(self.0.first_range_value()?.0.start..self.0.last_range_value()?.0.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_of_a_mapping_keeps_its_offsets() {
        let mut whole = AddressSpace::default();
        whole.map(100..200, Place { file: 0, offset: 1000 });
        let mut split = whole.clone();
        assert_eq!(split.unmap(120..150), [Extent::new(0, 1020..1050)]);
        assert_eq!([149, 150].map(|at| split.place(at).map(|own| own.offset)), [None, Some(1050)]);
        assert_eq!(whole.missing_from(&split), [(120..150, Place { file: 0, offset: 1020 })]);
        assert_eq!((split.missing_from(&whole), split.hull()), (Vec::new(), Some(100..200)));
    }
}
