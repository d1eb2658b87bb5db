//! Cactus's files, each of which holds one tensor after its scales.

use crate::collector::{Collector, claimed, type_name};
use crate::source::Source;
use crate::{Error, Tensor};

const HEADER_BYTES: usize = 84;
const MAX_DIMENSIONS: usize = 4;
const TYPES: &str = "INT8 F16 F32 INT4";

/// The magic is followed by flags, an alignment and a small number of dimensions.
pub fn begins(head: &[u8]) -> bool {
    head.starts_with(b"CACT") && matches!(head.get(12..16), Some([0..=4, 0, 0, 0]))
}

/// The tensor is unnamed; [`name_after_file`](crate::name_after_file) names it.
pub fn read_tensors(source: &Source) -> Result<Vec<Tensor>, Error> {
    let header = source.bytes::<HEADER_BYTES>(0)?;
    let number = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rfold(0, |value, &byte| (value << 8) | u64::from(byte))
    };
    let (alignment, dimensions) = (number(8, 4).max(1), number(12, 4) as usize);
    let shape = (0..dimensions.min(MAX_DIMENSIONS)).map(|axis| number(16 + 8 * axis, 8)).collect();
    let (data_bytes, scales_bytes) = (number(52, 8), number(60, 8));
    let start = (HEADER_BYTES as u64).next_multiple_of(alignment);
    let size =
        scales_bytes.div_ceil(alignment).saturating_mul(alignment).saturating_add(data_bytes);
    let mut tensors = Collector::default();
    tensors.add(String::new(), claimed(start, size), &type_name(TYPES, number(48, 4)), shape)?;
    tensors.into_table(source.size)
}
