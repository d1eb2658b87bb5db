//! Which tensor a byte of a model file belongs to.

use std::ops::Range;

use crate::{
    trace::{ModelFile, Tensor},
    units::Bytes,
};

/// A file without a tensor table is cut into at most this many ranges.
const MAX_RANGES: u64 = 64;
const MIN_RANGE_BYTES: u64 = 1 << 20;
/// Page numbers are 32 bits wide, so with 4 KiB pages nothing past this can be told apart.
const MAX_FILE_BYTES: u64 = 1 << 44;
const MAX_EXPERTS: u64 = 4096;

/// A tensor, or a plain range of offsets standing in for one.
pub struct Region {
    pub name: String,
    pub bytes: Range<u64>,
    pub dtype: Option<String>,
    pub layer: Option<u32>,
    pub experts: Option<u64>,
}

pub struct Layout {
    pub size: u64,
    /// Sorted and disjoint. Headers and padding lie between them.
    pub regions: Vec<Region>,
}

impl Layout {
    pub fn of(file: &ModelFile) -> Self {
        let size = file.size_bytes.min(MAX_FILE_BYTES);
        let mut regions: Vec<Region> = Vec::new();
        for tensor in &file.tensors {
            let start = tensor.offset.clamp(regions.last().map_or(0, |last| last.bytes.end), size);
            regions.push(Region {
                name: tensor.name.clone(),
                bytes: start..tensor.offset.saturating_add(tensor.size).clamp(start, size),
                dtype: Some(tensor.dtype.clone()),
                layer: tensor.layer,
                experts: experts(tensor),
            });
        }
        Self { size, regions: if regions.is_empty() { offset_ranges(size) } else { regions } }
    }

    pub fn clip(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start.min(self.size)..bytes.end.min(self.size)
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

/// Experts that share a tensor are its outermost dimension.
fn experts(tensor: &Tensor) -> Option<u64> {
    let &[count @ 2..=MAX_EXPERTS, _, _] = tensor.shape.as_slice() else { return None };
    ["exps", "experts"].iter().any(|word| tensor.name.contains(word)).then_some(count)
}

fn offset_ranges(size: u64) -> Vec<Region> {
    let step = size.div_ceil(MAX_RANGES).next_power_of_two().max(MIN_RANGE_BYTES);
    (0..size.div_ceil(step))
        .map(|index| {
            let bytes = index * step..size.min((index + 1) * step);
            let name = format!("[{}, {})", Bytes(bytes.start), Bytes(bytes.end));
            Region { name, bytes, dtype: None, layer: None, experts: None }
        })
        .collect()
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
