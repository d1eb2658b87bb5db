//! GGUF, versions 2 and 3: counts, metadata, the tensor table, padding, then the data.

mod cursor;
mod shape;
mod types;
mod value;

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use cursor::{Cursor, Section};
pub use shape::read_shape;
pub use types::bytes_per_value;
pub use value::Value;

use crate::tensor::{element_count, into_table, layer_of};
use crate::{Error, Tensor, limits};

const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

/// A GGUF file's metadata and tensor table.
#[non_exhaustive]
#[derive(Clone, Debug)]
pub struct Header {
    pub metadata: BTreeMap<String, Value>,
    /// The tensor table, as [`read_tensors`](crate::read_tensors) returns it.
    pub tensors: Vec<Tensor>,
}

/// Reads the metadata as well as the tensor table, from the start of the file.
pub fn read_header(mut reader: impl Read + Seek, file_size: u64) -> Result<Header, Error> {
    reader.rewind()?;
    read(reader, file_size, |_| true)
}

pub(crate) fn read_tensors(reader: impl Read + Seek, file_size: u64) -> Result<Vec<Tensor>, Error> {
    Ok(read(reader, file_size, |key| key == ALIGNMENT_KEY)?.tensors)
}

fn read(reader: impl Read + Seek, file_size: u64, keep: fn(&str) -> bool) -> Result<Header, Error> {
    let mut cursor = Cursor::new(reader, file_size);
    check_version(&mut cursor)?;
    let (tensor_count, key_count) = (cursor.u64()?, cursor.u64()?);
    cursor.at_most(tensor_count, limits::TENSORS, "tensors")?;
    cursor.at_most(key_count, limits::METADATA_KEYS, "metadata keys")?;

    let mut metadata = BTreeMap::new();
    for index in 1..=key_count {
        cursor.section = Section::Key(index, key_count);
        let (key, kind) = (cursor.name()?, cursor.u32()?);
        if keep(&key) {
            metadata.insert(key, cursor.value(kind, 0)?);
        } else {
            cursor.skip_value(kind, 0)?;
        }
    }
    let mut entries = Vec::new();
    for index in 1..=tensor_count {
        cursor.section = Section::Tensor(index, tensor_count);
        entries.push(read_entry(&mut cursor)?);
    }
    let data_start = cursor.position.next_multiple_of(alignment(&metadata)?);
    let tensors = into_table(locate(entries, data_start, file_size), file_size)?;
    Ok(Header { metadata, tensors })
}

fn check_version(cursor: &mut Cursor<impl Read + Seek>) -> Result<(), Error> {
    if &cursor.bytes()? != b"GGUF" {
        return Err(Error::new("the file does not begin with \"GGUF\""));
    }
    match cursor.u32()? {
        2 | 3 => Ok(()),
        version if (1..=3).contains(&version.swap_bytes()) => {
            Err(Error::new("the GGUF file is big-endian, and only little-endian files are read"))
        }
        version => Err(Error::new(format!(
            "the GGUF file has version {version}, and only versions 2 and 3 are read"
        ))),
    }
}

fn alignment(metadata: &BTreeMap<String, Value>) -> Result<u64, Error> {
    metadata
        .get(ALIGNMENT_KEY)
        .map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64)
        .filter(|alignment| (1..=u32::MAX.into()).contains(alignment))
        .ok_or_else(|| Error::new(format!("the GGUF header's {ALIGNMENT_KEY} is not valid")))
}

/// A tensor whose offset still counts from the start of the data.
struct Entry {
    tensor: Tensor,
    size_is_known: bool,
}

fn read_entry(cursor: &mut Cursor<impl Read + Seek>) -> Result<Entry, Error> {
    let (name, rank) = (cursor.name()?, cursor.u32()?);
    let rank = cursor.at_most(rank.into(), limits::DIMENSIONS, "dimensions")?;
    let mut shape = (0..rank).map(|_| cursor.u64()).collect::<Result<Vec<_>, _>>()?;
    shape.reverse();
    let (type_id, offset) = (cursor.u32()?, cursor.u64()?);

    let known = types::tensor_type(type_id);
    let (dtype, size) = match known {
        None => (format!("type {type_id}"), 0),
        Some((dtype, block_elements, block_bytes)) => {
            let size = element_count(&shape)
                .filter(|_| shape.last().unwrap_or(&1).is_multiple_of(block_elements))
                .and_then(|count| (count / block_elements).checked_mul(block_bytes))
                .ok_or_else(|| {
                    cursor.invalid(format_args!("the impossible {dtype} shape {shape:?}"))
                })?;
            (dtype.to_owned(), size)
        }
    };
    let tensor = Tensor { layer: layer_of(&name), name, offset, size, dtype, shape };
    Ok(Entry { tensor, size_is_known: known.is_some() })
}

/// Makes offsets absolute. A tensor of unknown type reaches to the next one, or the file's end.
fn locate(mut entries: Vec<Entry>, data_start: u64, file_size: u64) -> Vec<Tensor> {
    entries.sort_by_key(|entry| (entry.tensor.offset, !entry.size_is_known));
    let mut next_offset = file_size;
    for Entry { tensor, size_is_known } in entries.iter_mut().rev() {
        tensor.offset = tensor.offset.saturating_add(data_start);
        if !*size_is_known {
            tensor.size = next_offset.saturating_sub(tensor.offset);
        }
        next_offset = tensor.offset.min(file_size);
    }
    entries.into_iter().map(|entry| entry.tensor).collect()
}
