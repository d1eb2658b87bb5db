//! Appends events as the run goes, so that a killed recording keeps all but its last chunk.

use std::io::{self, Write};

use super::{Event, FORMAT_VERSION, Header, MAGIC, chunk, codec::Codec};

const CHUNK_BYTES: usize = 256 << 10;

pub struct Writer<W> {
    out: W,
    codec: Codec,
    records: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        chunk::write(&mut out, &serde_json::to_vec(header)?)?;
        Ok(Self { out, codec: Codec::default(), records: Vec::new() })
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.codec.encode(event, &mut self.records);
        if self.records.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Ends the current chunk.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let written = chunk::write(&mut self.out, &self.records);
        self.records.clear();
        self.codec = Codec::default();
        written
    }
}
