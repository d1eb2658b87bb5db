//! Which tensor a byte of a model file belongs to.

use std::{collections::BTreeSet, ops::Range, rc::Rc};

use faultscope_text::units::Bytes;
use faultscope_trace::Tensor;

use crate::experts;

/// A file without a tensor table is cut into at most this many ranges.
const MAX_RANGES: u64 = 64;
const MIN_RANGE_BYTES: u64 = 1 << 20;
/// Page numbers are 32 bits wide, so with 4 KiB pages nothing past this can be told apart.
const MAX_FILE_BYTES: u64 = 1 << 44;

/// A tensor, or a plain range of offsets standing in for one.
pub struct Region {
    pub name: Box<str>,
    pub bytes: Range<u64>,
    pub dtype: Option<Rc<str>>,
    pub layer: Option<u32>,
    pub experts: Option<u32>,
}

impl Region {
    /// What comes before the layer's number in its name. An encoder's layers and a decoder's differ in that.
    pub fn stack(&self) -> Option<&str> {
        Some(&self.name[..self.name.find(&self.layer?.to_string()).unwrap_or(0)])
    }

    /// The expert whose slice holds this byte of the file.
    pub fn expert_at(&self, offset: u64) -> Option<u32> {
        let count = self.experts?;
        let number =
            (offset - self.bytes.start).checked_div(length(&self.bytes) / u64::from(count))?;
        Some(number.min(u64::from(count) - 1) as u32)
    }
}

pub struct Layout {
    pub size: u64,
    /// Sorted and disjoint. Headers and padding lie between them.
    pub regions: Vec<Region>,
    dtypes: BTreeSet<Rc<str>>,
}

impl Layout {
    pub fn new(size_bytes: u64) -> Self {
        Self { size: size_bytes.min(MAX_FILE_BYTES), regions: Vec::new(), dtypes: BTreeSet::new() }
    }

    pub fn add(&mut self, tensors: Vec<Tensor>) {
        for tensor in tensors {
            let start = tensor
                .offset
                .clamp(self.regions.last().map_or(0, |last| last.bytes.end), self.size);
            let known = self.dtypes.get(&*tensor.dtype).cloned();
            let dtype = known.unwrap_or_else(|| tensor.dtype.as_str().into());
            self.dtypes.insert(dtype.clone());
            self.regions.push(Region {
                bytes: start..tensor.offset.saturating_add(tensor.size).clamp(start, self.size),
                dtype: Some(dtype),
                layer: tensor.layer,
                experts: experts::count_in(&tensor),
                name: tensor.name.into(),
            });
        }
    }

    /// Called after the last tensor.
    pub fn close(&mut self) {
        if self.regions.is_empty() {
            self.regions = offset_ranges(self.size);
        }
        self.regions.shrink_to_fit();
    }

    pub fn clip(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start.min(self.size)..bytes.end.min(self.size)
    }

    /// The index of the region that holds this byte.
    pub fn region_at(&self, offset: u64) -> Option<usize> {
        Some(self.split(&(offset..offset.checked_add(1)?)).next()?.0)
    }

    /// The regions that `bytes` overlap, by index, each with the overlap.
    pub fn split(&self, bytes: &Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let first = self.regions.partition_point(|region| region.bytes.end <= bytes.start);
        (first..)
            .zip(&self.regions[first..])
            .take_while(|(_, region)| region.bytes.start < bytes.end)
            .map(|(index, region)| {
                (index, region.bytes.start.max(bytes.start)..region.bytes.end.min(bytes.end))
            })
    }
}

fn offset_ranges(size: u64) -> Vec<Region> {
    let step = size.div_ceil(MAX_RANGES).next_power_of_two().max(MIN_RANGE_BYTES);
    (0..size.div_ceil(step))
        .map(|index| {
            let bytes = index * step..size.min((index + 1) * step);
            let name = format!("[{}, {})", Bytes(bytes.start), Bytes(bytes.end));
            Region { name: name.into(), bytes, dtype: None, layer: None, experts: None }
        })
        .collect()
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
