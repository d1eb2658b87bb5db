//! Bounded reads of a GGUF header, whose errors say where they happened.

use std::fmt;
use std::io::{Read, Seek};

use crate::{Error, limits};

/// The part of the header being read. Indices count from 1.
#[derive(Clone, Copy)]
pub enum Section {
    Start,
    Key(u64, u64),
    Tensor(u64, u64),
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Section::Start => write!(formatter, "its first fields"),
            Section::Key(index, count) => write!(formatter, "metadata key {index} of {count}"),
            Section::Tensor(index, count) => write!(formatter, "tensor {index} of {count}"),
        }
    }
}

pub struct Cursor<R> {
    reader: R,
    file_size: u64,
    pub position: u64,
    pub section: Section,
    pub array_items: u64,
}

impl<R: Read + Seek> Cursor<R> {
    pub fn new(reader: R, file_size: u64) -> Self {
        Self { reader, file_size, position: 0, section: Section::Start, array_items: 0 }
    }

    pub fn invalid(&self, what: impl fmt::Display) -> Error {
        Error::new(format!("the GGUF header has {what} in {}", self.section))
    }

    pub fn at_most(&self, count: u64, limit: u64, what: &str) -> Result<u64, Error> {
        if count > limit {
            return Err(self.invalid(format_args!("{count} {what} (the limit is {limit})")));
        }
        Ok(count)
    }

    fn advance(&mut self, bytes: u64) -> Result<(), Error> {
        let end = self.position.saturating_add(bytes);
        if end > self.file_size {
            return Err(Error::new(format!("the GGUF header is cut off in {}", self.section)));
        }
        self.position = self.at_most(end, limits::GGUF_HEADER_BYTES, "bytes")?;
        Ok(())
    }

    pub fn skip(&mut self, bytes: u64) -> Result<(), Error> {
        self.advance(bytes)?;
        // Unlike `seek`, this keeps a `BufReader`'s buffer.
        Ok(self.reader.seek_relative(bytes as i64)?)
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn text(&mut self, length: u64) -> Result<String, Error> {
        self.advance(length)?;
        let mut bytes = Vec::new();
        self.reader.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn name(&mut self) -> Result<String, Error> {
        let length = self.u64()?;
        self.text(self.at_most(length, limits::NAME_BYTES, "bytes of name")?)
    }
}
