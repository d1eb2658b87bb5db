//! The addresses in one process's memory to which model bytes were read or copied.

use std::ops::Range;

use faultscope_trace::{CopyRoute, Extent, Place};
use rangemap::RangeSet;

use crate::target::AddressSpace;

#[derive(Default)]
pub struct CopyPlaces {
    contents: AddressSpace,
    /// Staging buffers, which model bytes only pass through.
    staging: RangeSet<u64>,
    /// The addresses that hold model bytes and are not staging buffers.
    kept: RangeSet<u64>,
    /// The addresses that a copying function wrote last.
    set_by_call: RangeSet<u64>,
}

impl CopyPlaces {
    /// A buffer that is read into a second time is a staging buffer.
    pub fn read_into(&mut self, address: u64, extent: Extent) {
        let Some(addresses) = self.put(address, extent) else { return };
        let is_reused = self.staging.overlaps(&addresses)
            || bytes_within(&self.kept, &addresses) > extent.length / 2;
        self.set_by_call.remove(addresses.clone());
        match is_reused {
            true => self.stage(addresses),
            false => self.kept.insert(addresses),
        }
    }

    pub fn copy_into(&mut self, address: u64, extent: Extent) {
        let Some(addresses) = self.put(address, extent) else { return };
        self.staging.remove(addresses.clone());
        self.set_by_call.insert(addresses.clone());
        self.kept.insert(addresses);
    }

    /// The model bytes that a read left at these addresses, which are about to be copied elsewhere.
    pub fn take_staged(&mut self, addresses: Range<u64>) -> Option<Extent> {
        // A reader's own small buffer may have supplied a tensor's first and last bytes.
        let (address, read) =
            self.contents.parts(&addresses).max_by_key(|(_, part)| part.length)?;
        let length = addresses.end - addresses.start;
        if read.length < length / 2 || self.set_by_call.overlaps(&addresses) {
            return None;
        }
        let offset = read.offset.checked_sub(address - addresses.start)?;
        self.contents.unmap(addresses.clone());
        self.stage(addresses);
        Some(Extent { offset, length, ..read })
    }

    pub fn free(&mut self, addresses: Range<u64>) {
        if !addresses.is_empty() {
            self.contents.unmap(addresses.clone());
            for set in [&mut self.staging, &mut self.kept, &mut self.set_by_call] {
                set.remove(addresses.clone());
            }
        }
    }

    pub fn kept(&self) -> &RangeSet<u64> {
        &self.kept
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        self.contents.place(address).filter(|_| self.kept.contains(&address))
    }

    /// The model bytes that are kept, having come by this route.
    pub fn extents(&self, route: CopyRoute) -> Vec<Extent> {
        let by_call = self.kept.intersection(&self.set_by_call);
        let by_read = self.kept.iter().flat_map(|kept| self.set_by_call.gaps(kept));
        let ranges = match route {
            CopyRoute::Call => Vec::from_iter(by_call),
            CopyRoute::Read => Vec::from_iter(by_read),
            CopyRoute::Device => Vec::new(),
        };
        ranges.iter().flat_map(|addresses| self.contents.extents(addresses)).collect()
    }

    fn put(&mut self, address: u64, extent: Extent) -> Option<Range<u64>> {
        let addresses = address..address.checked_add(extent.length)?;
        self.contents.map(addresses.clone(), Place { file: extent.file, offset: extent.offset });
        (!addresses.is_empty()).then_some(addresses)
    }

    fn stage(&mut self, addresses: Range<u64>) {
        self.kept.remove(addresses.clone());
        self.staging.insert(addresses);
    }
}

pub fn bytes_within(set: &RangeSet<u64>, addresses: &Range<u64>) -> u64 {
    let overlap = |part: &Range<u64>| part.end.min(addresses.end) - part.start.max(addresses.start);
    set.overlapping(addresses).map(overlap).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_that_stay_where_they_were_put_are_a_copy() {
        let mut places = CopyPlaces::default();
        places.read_into(1000, Extent::new(0, 0..100));
        places.read_into(1100, Extent::new(0, 100..200));
        for offset in [200, 300, 400] {
            places.read_into(5000, Extent::new(0, offset..offset + 100));
        }
        assert_eq!(places.extents(CopyRoute::Read), [Extent::new(0, 0..200)]);

        let staged = places.take_staged(5000..5100).unwrap();
        places.copy_into(9000, staged);
        assert_eq!(places.extents(CopyRoute::Call), [Extent::new(0, 400..500)]);
        assert_eq!(places.place(9010), Some(Place { file: 0, offset: 410 }));
        assert_eq!((places.place(5010), places.take_staged(7000..7100)), (None, None));

        places.free(0..1150);
        assert_eq!(places.extents(CopyRoute::Read), [Extent::new(0, 150..200)]);
    }

    #[test]
    fn a_tensor_is_whole_though_its_ends_came_through_the_reader_s_buffer() {
        let mut places = CopyPlaces::default();
        places.read_into(5000, Extent::new(0, 0..100));
        places.read_into(5010, Extent::new(0, 310..390));
        assert_eq!(places.take_staged(5000..5100), Some(Extent::new(0, 300..400)));
    }
}
