//! The cache of packed weights that LiteRT's XNNPACK delegate writes, and then computes from.
//!
//! Before version 5 it has no magic number. Its header gives the place of an index, which ends the file.

use crate::collector::{Collector, claimed};
use crate::flatbuffer::{Slot, Table};
use crate::source::Source;
use crate::{Error, Tensor};

const HEADER_BYTES: usize = 56;
const MAGIC: u64 = u64::from_le_bytes(*b"XNNPACK\0");
/// Version 5 is the latest known.
const MAX_VERSION: u64 = 32;
const BUFFER_WEIGHTS_ID: Slot = 1;
const BUFFER_OFFSET: Slot = 3;
const BUFFER_SIZE: Slot = 4;

struct Index {
    offset: u64,
    /// The slot of the index's list of buffers. The next slot holds the base offset of their data.
    buffers: Slot,
}

pub fn is_cache(head: &[u8], size: u64) -> bool {
    index(head, size).is_some()
}

fn index(head: &[u8], size: u64) -> Option<Index> {
    let word = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?));
    // Version 1 has a build's identifier in its header, and later ones have it in their index.
    let (at, buffers) = match word(0)? {
        1 => (40, 0),
        5..=MAX_VERSION if word(8)? == MAGIC => (16, 1),
        2..=MAX_VERSION => (8, 1),
        _ => return None,
    };
    let (offset, length) = (word(at)?, word(at + 8)?);
    let is_plausible = offset >= HEADER_BYTES as u64 && (1..=offset).contains(&length);
    (is_plausible && offset.checked_add(length) == Some(size)).then_some(Index { offset, buffers })
}

/// The cache keeps no names, only the number of the model's buffer that each entry was made from.
pub fn read_tensors(source: &Source) -> Result<Vec<Tensor>, Error> {
    let found = index(&source.bytes::<HEADER_BYTES>(0)?, source.size);
    let Index { offset, buffers } = found.ok_or_else(|| source.invalid("no index at its end"))?;
    let list = Table::root_at(source, offset)?;
    let data_offset = list.number::<8>(buffers + 1)?;
    let mut tensors = Collector::default();
    for buffer in list.tables(buffers)?.iter() {
        let buffer = buffer?;
        let start = data_offset.saturating_add(buffer.number::<8>(BUFFER_OFFSET)?);
        let name = format!("packed.{}", buffer.number::<8>(BUFFER_WEIGHTS_ID)?);
        tensors.add_opaque(name, claimed(start, buffer.number::<8>(BUFFER_SIZE)?))?;
    }
    tensors.into_table(source.size)
}
