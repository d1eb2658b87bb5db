//! Bounded reads at any offset, for formats whose tables lie scattered among their data.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::{Error, limits};

const BLOCK_BYTES: u64 = 4096;
const CACHED_BLOCKS: usize = 4096;

pub trait ReadSeek: Read + Seek {}

impl<R: Read + Seek> ReadSeek for R {}

type ReadAt<'a> = dyn Fn(u64, &mut [u8]) -> io::Result<()> + 'a;

pub struct Source<'a> {
    read_at: Box<ReadAt<'a>>,
    blocks: RefCell<HashMap<u64, Vec<u8>>>,
    /// Bounds the work. The file's size cannot, since many offsets may point at the same bytes.
    spent_bytes: Cell<u64>,
    pub size: u64,
    format: &'static str,
}

impl<'a> Source<'a> {
    pub fn new(reader: &'a mut dyn ReadSeek, size: u64, format: &'static str) -> Self {
        let (blocks, spent_bytes) = Default::default();
        let reader = RefCell::new(reader);
        let read_at = Box::new(move |offset, out: &mut [u8]| {
            let mut reader = reader.borrow_mut();
            reader.seek(SeekFrom::Start(offset))?;
            reader.read_exact(out)
        });
        Self { read_at, blocks, spent_bytes, size, format }
    }

    pub fn invalid(&self, what: impl fmt::Display) -> Error {
        Error::new(format!("the {} file has {what}", self.format))
    }

    pub fn at_most(&self, count: u64, limit: u64, what: &str) -> Result<u64, Error> {
        if count > limit {
            return Err(self.invalid(format_args!("{count} {what} (the limit is {limit})")));
        }
        Ok(count)
    }

    /// Returns the end of a range, or an error if it lies past the end of the file.
    pub fn end_of(&self, offset: u64, length: u64) -> Result<u64, Error> {
        offset.checked_add(length).filter(|&end| end <= self.size).ok_or_else(|| {
            let Self { format, size, .. } = self;
            Error::new(format!("the {format} file is cut off: it points past its {size} bytes"))
        })
    }

    pub fn bytes<const N: usize>(&self, offset: u64) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    pub fn name(&self, at: Range<u64>) -> Result<String, Error> {
        let length = self.at_most(at.end - at.start, limits::NAME_BYTES, "bytes of name")?;
        let mut bytes = vec![0; length as usize];
        self.fill(at.start, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Counts bytes that were read, or copied, against the limit.
    pub fn spend(&self, bytes: u64) -> Result<(), Error> {
        self.spent_bytes.set(self.spent_bytes.get() + bytes);
        self.at_most(self.spent_bytes.get(), limits::SCATTERED_BYTES, "bytes of tables").map(drop)
    }

    fn fill(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), Error> {
        self.end_of(offset, out.len() as u64)?;
        self.spend((out.len() as u64).max(limits::SCATTERED_READ_COST))?;
        let mut blocks = self.blocks.borrow_mut();
        while !out.is_empty() {
            if blocks.len() == CACHED_BLOCKS {
                blocks.clear();
            }
            let start = offset - offset % BLOCK_BYTES;
            let block = match blocks.entry(start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.block(start)?),
            };
            let copied = (&block[(offset - start) as usize..]).read(out)?;
            out = &mut out[copied..];
            offset += copied as u64;
        }
        Ok(())
    }

    fn block(&self, start: u64) -> Result<Vec<u8>, Error> {
        self.spend(limits::SCATTERED_BLOCK_COST)?;
        let mut block = vec![0; BLOCK_BYTES.min(self.size - start) as usize];
        (self.read_at)(start, &mut block)?;
        Ok(block)
    }
}
