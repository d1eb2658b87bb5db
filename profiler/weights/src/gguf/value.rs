//! Metadata values.

use std::io::{Read, Seek};

use super::cursor::Cursor;
use crate::{Error, limits};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// A metadata value. Numbers of every width are widened.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Bool(bool),
    String(String),
    Array(Vec<Value>),
}

impl Value {
    /// The value of a non-negative integer of any type, since writers differ on which type they
    /// use.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Value::Unsigned(number) => Some(number),
            Value::Signed(number) => number.try_into().ok(),
            _ => None,
        }
    }
}

impl<R: Read + Seek> Cursor<R> {
    pub fn value(&mut self, kind: u32, depth: u32) -> Result<Value, Error> {
        Ok(match kind {
            0 => Value::Unsigned(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Signed(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Unsigned(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Signed(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Unsigned(self.u32()?.into()),
            5 => Value::Signed(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Value::Bool(self.bytes()? != [0]),
            STRING => {
                let length = self.u64()?;
                Value::String(self.text(length)?)
            }
            ARRAY => {
                let (kind, count) = self.array_start(depth)?;
                let items = (0..count).map(|_| self.value(kind, depth + 1));
                Value::Array(items.collect::<Result<_, _>>()?)
            }
            10 => Value::Unsigned(self.u64()?),
            11 => Value::Signed(i64::from_le_bytes(self.bytes()?)),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(self.invalid(format_args!("the unknown value type {kind}"))),
        })
    }

    /// Skips a value without allocating, since a vocabulary is most of a header.
    pub fn skip_value(&mut self, kind: u32, depth: u32) -> Result<(), Error> {
        match kind {
            STRING => {
                let length = self.u64()?;
                self.skip(length)
            }
            ARRAY => {
                let (kind, count) = self.array_start(depth)?;
                (0..count).try_for_each(|_| self.skip_value(kind, depth + 1))
            }
            _ => self.value(kind, depth).map(drop),
        }
    }

    fn array_start(&mut self, depth: u32) -> Result<(u32, u64), Error> {
        self.at_most(u64::from(depth) + 1, limits::ARRAY_DEPTH.into(), "levels of nested arrays")?;
        let (kind, count) = (self.u32()?, self.u64()?);
        let total = self.array_items.saturating_add(count);
        self.array_items = self.at_most(total, limits::ARRAY_ITEMS, "array items")?;
        Ok((kind, count))
    }
}
