//! One ONNX tensor's description.

use std::ops::Range;

use super::wire::{Fields, Value};
use crate::collector::{claimed, type_name};
use crate::source::Source;
use crate::tensor::element_count;
use crate::{Error, limits};

const DIMENSION: u64 = 1;
const TYPE: u64 = 2;
const NAME: u64 = 8;
/// The fields that hold data: raw bytes, and the packed lists of floats, 32-bit, 64-bit, double and
/// unsigned numbers.
const DATA: [u64; 6] = [9, 4, 5, 7, 10, 11];
const EXTERNAL_ENTRY: u64 = 13;
const IS_EXTERNAL: u64 = 14;
const ENTRY_KEY: u64 = 1;
const ENTRY_VALUE: u64 = 2;

const TYPES: &str = "- F32 U8 I8 U16 I16 I32 I64 STRING BOOL F16 F64 U32 U64 C64 C128 BF16 F8_E4M3 \
                     F8_E4M3FNUZ F8_E5M2 F8_E5M2FNUZ U4 I4 F4_E2M1 F8_E8M0 U2 I2 F6_E2M3 F6_E3M2";

pub struct Entry {
    /// The byte range of the name in the model file.
    pub name: Range<u64>,
    pub dtype: String,
    pub shape: Vec<u64>,
    /// The data file that holds `bytes`, or `None` if the model file holds them.
    pub location: Option<String>,
    pub bytes: Range<u64>,
}

#[derive(Default)]
struct External {
    location: String,
    offset: u64,
    length: Option<u64>,
}

pub fn read(source: &Source, message: Range<u64>) -> Result<Entry, Error> {
    let (mut name, mut data, mut kind, mut shape) = (0..0, 0..0, 0, Vec::new());
    let (mut external, mut is_external) = (External::default(), false);
    let mut fields = Fields::new(source, message);
    while let Some(field) = fields.next_field()? {
        match field {
            (DIMENSION, Value::Number(length)) => shape.push(length),
            (DIMENSION, Value::Bytes(packed)) => {
                let mut lengths = Fields::new(source, packed);
                for _ in 0..=limits::DIMENSIONS {
                    shape.extend(lengths.next_number()?);
                }
            }
            (TYPE, Value::Number(id)) => kind = id,
            (NAME, Value::Bytes(at)) => name = at,
            (EXTERNAL_ENTRY, Value::Bytes(entry)) => external.read_entry(source, entry)?,
            (IS_EXTERNAL, Value::Number(flag)) => is_external = flag == 1,
            (field, Value::Bytes(at)) if DATA.contains(&field) => data = at,
            _ => {}
        }
        source.at_most(shape.len() as u64, limits::DIMENSIONS, "dimensions in a tensor")?;
    }
    if is_external {
        let computed =
            || Some(element_count(&shape)?.checked_mul(element_bits(kind)?)?.div_ceil(8));
        let length = (external.length.filter(|&length| length > 0).or_else(computed))
            .ok_or_else(|| source.invalid("an external tensor of unknown length"))?;
        data = claimed(external.offset, length);
    }
    let location = is_external.then_some(external.location);
    Ok(Entry { name, dtype: type_name(TYPES, kind), shape, location, bytes: data })
}

impl External {
    fn read_entry(&mut self, source: &Source, entry: Range<u64>) -> Result<(), Error> {
        let (mut key, mut value) = (String::new(), String::new());
        let mut fields = Fields::new(source, entry);
        while let Some(field) = fields.next_field()? {
            match field {
                (ENTRY_KEY, Value::Bytes(at)) => key = source.name(at)?,
                (ENTRY_VALUE, Value::Bytes(at)) => value = source.name(at)?,
                _ => {}
            }
        }
        let not_a_number = |_| source.invalid(format_args!("a non-numeric external {key}"));
        match key.as_str() {
            "location" => self.location = value,
            "offset" => self.offset = value.parse().map_err(not_a_number)?,
            "length" => self.length = Some(value.parse().map_err(not_a_number)?),
            _ => {}
        }
        Ok(())
    }
}

fn element_bits(kind: u64) -> Option<u64> {
    match kind {
        25 | 26 => Some(2),
        21..=23 => Some(4),
        2 | 3 | 9 | 17..=20 | 24 => Some(8),
        4 | 5 | 10 | 16 => Some(16),
        1 | 6 | 12 => Some(32),
        7 | 11 | 13 | 14 => Some(64),
        15 => Some(128),
        _ => None,
    }
}
