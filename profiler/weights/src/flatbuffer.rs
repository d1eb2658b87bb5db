//! Walks a FlatBuffer by seeking. The format's own library needs the whole file in memory, and
//! mapping it would warm the cache that is being measured.

use std::ops::Range;

use crate::source::Source;
use crate::{Error, limits};

/// A field's index in its table's definition, from 0. A union takes two slots: its type, then its
/// value.
pub type Slot = u64;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    source: &'a Source<'a>,
    start: u64,
}

#[derive(Clone, Copy)]
pub struct Tables<'a> {
    source: &'a Source<'a>,
    start: u64,
    pub count: u64,
}

fn follow(source: &Source, pointer: u64) -> Result<u64, Error> {
    Ok(pointer + u64::from(u32::from_le_bytes(source.bytes(pointer)?)))
}

impl<'a> Table<'a> {
    /// The root table of a FlatBuffer that begins at this offset of the file.
    pub fn root_at(source: &'a Source<'a>, offset: u64) -> Result<Self, Error> {
        Ok(Self { source, start: follow(source, offset)? })
    }

    /// Reads an unsigned number of `N` bytes, or 0 when the field is absent.
    pub fn number<const N: usize>(&self, slot: Slot) -> Result<u64, Error> {
        self.field(slot)?.map_or(Ok(0), |at| self.number_at::<N>(at))
    }

    pub fn table(&self, slot: Slot) -> Result<Option<Self>, Error> {
        self.field(slot)?
            .map(|at| Ok(Self { start: follow(self.source, at)?, ..*self }))
            .transpose()
    }

    pub fn tables(&self, slot: Slot) -> Result<Tables<'a>, Error> {
        let bytes = self.vector(slot, 4)?;
        Ok(Tables { source: self.source, start: bytes.start, count: (bytes.end - bytes.start) / 4 })
    }

    /// Reads a string, which is empty when the field is absent.
    pub fn string(&self, slot: Slot) -> Result<String, Error> {
        self.source.name(self.vector(slot, 1)?)
    }

    pub fn numbers<const N: usize>(&self, slot: Slot, limit: u64) -> Result<Vec<u64>, Error> {
        let bytes = self.vector(slot, N as u64)?;
        self.source.at_most((bytes.end - bytes.start) / N as u64, limit, "numbers in a list")?;
        bytes.step_by(N).map(|at| self.number_at::<N>(at)).collect()
    }

    pub fn shape(&self, slot: Slot) -> Result<Vec<u64>, Error> {
        self.numbers::<4>(slot, limits::DIMENSIONS)
    }

    /// The byte range of a vector's items, which is empty when the field is absent.
    pub fn vector(&self, slot: Slot, item_bytes: u64) -> Result<Range<u64>, Error> {
        let Some(pointer) = self.field(slot)? else { return Ok(0..0) };
        let length_at = follow(self.source, pointer)?;
        let start = length_at + 4;
        Ok(start..self.source.end_of(start, self.number_at::<4>(length_at)? * item_bytes)?)
    }

    fn field(&self, slot: Slot) -> Result<Option<u64>, Error> {
        let back = i32::from_le_bytes(self.source.bytes(self.start)?);
        let vtable = (self.start.checked_add_signed(-i64::from(back)))
            .ok_or_else(|| self.source.invalid("a table that points before its start"))?;
        let entry = 4 + 2 * slot;
        if entry >= self.number_at::<2>(vtable)? {
            return Ok(None);
        }
        let offset = self.number_at::<2>(vtable + entry)?;
        Ok((offset != 0).then_some(self.start + offset))
    }

    fn number_at<const N: usize>(&self, at: u64) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&self.source.bytes::<N>(at)?);
        Ok(u64::from_le_bytes(bytes))
    }
}

impl<'a> Tables<'a> {
    pub fn get(&self, index: u64) -> Result<Table<'a>, Error> {
        let Self { source, start, count } = *self;
        if index >= count {
            return Err(source.invalid(format_args!("index {index} into a list of {count}")));
        }
        Ok(Table { source, start: follow(source, start + 4 * index)? })
    }

    pub fn iter(self) -> impl Iterator<Item = Result<Table<'a>, Error>> {
        (0..self.count).map(move |index| self.get(index))
    }
}
