//! Safetensors: a 64-bit length, a JSON object of that length, then the data.

use std::fmt;
use std::io::Read;

use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};

use crate::tensor::{element_count, into_table, layer_of};
use crate::{Error, Tensor, limits};

const LENGTH_BYTES: u64 = 8;

#[derive(serde::Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub fn read_tensors(mut reader: impl Read, file_size: u64) -> Result<Vec<Tensor>, Error> {
    if file_size < LENGTH_BYTES {
        return Err(Error::new("the safetensors header is cut off in its length"));
    }
    let mut length = [0; LENGTH_BYTES as usize];
    reader.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > limits::SAFETENSORS_HEADER_BYTES {
        return Err(Error::new(format!(
            "the safetensors header claims {length} bytes, above the limit of {}",
            limits::SAFETENSORS_HEADER_BYTES
        )));
    }
    let data_start = LENGTH_BYTES + length;
    if data_start > file_size {
        return Err(Error::new(format!(
            "the safetensors header is cut off at byte {file_size} of {data_start}"
        )));
    }
    // The JSON is parsed as a stream, so that a wrong length fails at the first non-JSON byte.
    let mut json = serde_json::Deserializer::from_reader(reader.take(length));
    let tensors = json
        .deserialize_map(Table { data_start })
        .map_err(|error| Error::new(format!("the safetensors header is not valid ({error})")))?;
    into_table(tensors, file_size)
}

struct Table {
    data_start: u64,
}

impl<'de> Visitor<'de> for Table {
    type Value = Vec<Tensor>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut tensors = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else if tensors.len() as u64 == limits::TENSORS {
                return Err(de::Error::custom(format!("over {} tensors", limits::TENSORS)));
            } else {
                tensors.push(self.tensor(name, map.next_value()?).map_err(de::Error::custom)?);
            }
        }
        Ok(tensors)
    }
}

impl Table {
    fn tensor(&self, name: String, entry: Entry) -> Result<Tensor, String> {
        let Entry { dtype, shape, data_offsets: [begin, end] } = entry;
        if name.len() as u64 > limits::NAME_BYTES {
            return Err(format!("a tensor's name has {} bytes", name.len()));
        }
        if shape.len() as u64 > limits::DIMENSIONS {
            return Err(format!("tensor {name:?} has {} dimensions", shape.len()));
        }
        let size = end
            .checked_sub(begin)
            .ok_or_else(|| format!("tensor {name:?} ends before it begins"))?;
        if let Some(width) = element_bytes(&dtype)
            && element_count(&shape).and_then(|count| count.checked_mul(width)) != Some(size)
        {
            return Err(format!("tensor {name:?} has {size} bytes for {dtype} of shape {shape:?}"));
        }
        let offset = self.data_start.saturating_add(begin);
        Ok(Tensor { layer: layer_of(&name), name, offset, size, dtype, shape })
    }
}

fn element_bytes(dtype: &str) -> Option<u64> {
    match dtype {
        "BOOL" | "U8" | "I8" | "F8_E4M3" | "F8_E5M2" => Some(1),
        "U16" | "I16" | "F16" | "BF16" => Some(2),
        "U32" | "I32" | "F32" => Some(4),
        "U64" | "I64" | "F64" => Some(8),
        _ => None,
    }
}
