//! Part of a file, read as a file of its own.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::source::ReadSeek;

pub struct Window<'a> {
    file: &'a mut dyn ReadSeek,
    bytes: Range<u64>,
    /// The current offset, counted from the start of the whole file.
    position: u64,
}

impl<'a> Window<'a> {
    pub fn new(file: &'a mut dyn ReadSeek, bytes: Range<u64>) -> io::Result<Self> {
        Ok(Self { position: file.seek(SeekFrom::Start(bytes.start))?, file, bytes })
    }
}

impl Read for Window<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read =
            (&mut *self.file).take(self.bytes.end.saturating_sub(self.position)).read(out)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => self.bytes.start.checked_add(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.bytes.end.checked_add_signed(offset),
        };
        let position =
            position.filter(|&at| at >= self.bytes.start).ok_or(io::ErrorKind::InvalidInput)?;
        // Unlike `seek`, this keeps a `BufReader`'s buffer.
        self.file.seek_relative(position.wrapping_sub(self.position) as i64)?;
        self.position = position;
        Ok(position - self.bytes.start)
    }
}
