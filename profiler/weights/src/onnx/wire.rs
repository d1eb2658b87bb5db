//! Protobuf's fields, walked by seeking. A library would read the weights, and lose their offsets.

use std::ops::Range;

use crate::Error;
use crate::source::Source;

pub enum Value {
    Number(u64),
    /// The byte range of a string, a message or a packed list.
    Bytes(Range<u64>),
    Fixed,
}

pub struct Fields<'a> {
    source: &'a Source<'a>,
    rest: Range<u64>,
}

impl<'a> Fields<'a> {
    pub fn new(source: &'a Source<'a>, message: Range<u64>) -> Self {
        Self { source, rest: message }
    }

    pub fn position(&self) -> u64 {
        self.rest.start
    }

    /// The next field's number and value.
    pub fn next_field(&mut self) -> Result<Option<(u64, Value)>, Error> {
        let Some(tag) = self.next_number()? else { return Ok(None) };
        let value = match tag & 7 {
            0 => Value::Number(self.number()?),
            1 => self.skip(8).map(|_| Value::Fixed)?,
            2 => Value::Bytes(self.number().and_then(|length| self.skip(length))?),
            5 => self.skip(4).map(|_| Value::Fixed)?,
            _ => return Err(self.unreadable()),
        };
        Ok(Some((tag >> 3, value)))
    }

    /// The next item of a packed list.
    pub fn next_number(&mut self) -> Result<Option<u64>, Error> {
        (!self.rest.is_empty()).then(|| self.number()).transpose()
    }

    fn number(&mut self) -> Result<u64, Error> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.skip(1).and_then(|at| self.source.bytes(at.start))?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(self.unreadable())
    }

    fn skip(&mut self, length: u64) -> Result<Range<u64>, Error> {
        let skipped = self.rest.start..self.source.end_of(self.rest.start, length)?;
        if skipped.end > self.rest.end {
            return Err(self.unreadable());
        }
        self.rest.start = skipped.end;
        Ok(skipped)
    }

    fn unreadable(&self) -> Error {
        self.source.invalid(format_args!("a field that is not valid at byte {}", self.rest.start))
    }
}
