//! Appends events as the run goes, so that a killed recording keeps all but its last chunk.

use std::{
    io::{self, Write},
    path::Path,
};

use super::{
    Event, EventKind, FORMAT_VERSION, Fact, Header, MAGIC, ModelFile, Reader, chunk, codec::Codec,
};

const CHUNK_BYTES: usize = 256 << 10;
const TENSORS_PER_FACT: usize = 2048;

pub struct Writer<W> {
    out: W,
    codec: Codec,
    records: Vec<u8>,
    has_facts: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        chunk::write(&mut out, &serde_json::to_vec(&header.masked())?, false)?;
        Ok(Self::continuing(out))
    }

    /// Copies a finished trace, so that more can follow it.
    pub fn after_copy_of(trace: &Path, out: W) -> io::Result<Self> {
        let trace = Reader::open(trace).map_err(io::Error::other)?;
        let mut writer = Self::new(out, trace.header())?;
        io::copy(&mut trace.into_chunks()?, &mut writer.out)?;
        Ok(writer)
    }

    pub(super) fn continuing(out: W) -> Self {
        Self { out, codec: Codec::default(), records: Vec::new(), has_facts: false }
    }

    pub fn out(&self) -> &W {
        &self.out
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        if let EventKind::Fact(fact) = &event.kind
            && let Fact::File(file) = &**fact
            && file.tensors.len() > TENSORS_PER_FACT
        {
            return self.write_in_parts(event.time_ns, file);
        }
        self.has_facts |= matches!(event.kind, EventKind::Fact(_));
        self.codec.encode(event, &mut self.records);
        if self.records.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn write_in_parts(&mut self, time_ns: u64, file: &ModelFile) -> io::Result<()> {
        let ModelFile { path, format, filesystem, .. } = file;
        let (path, format, filesystem) = (path.clone(), format.clone(), filesystem.clone());
        let bare = Fact::File(ModelFile { path, format, filesystem, tensors: Vec::new(), ..*file });
        let parts = file.tensors.chunks(TENSORS_PER_FACT);
        let parts = parts.map(|part| Fact::Tensors { file: file.id, tensors: part.to_vec() });
        let mut facts = [bare].into_iter().chain(parts);
        facts.try_for_each(|fact| self.write(&Event { time_ns, kind: fact.into() }))
    }

    /// Writes arbitrary bytes as a chunk with a valid checksum, for fuzzing the decoder.
    pub fn write_unchecked(&mut self, records: &[u8]) -> io::Result<()> {
        self.flush().and_then(|()| chunk::write(&mut self.out, records, false))
    }

    /// Ends the current chunk.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let written =
            chunk::write(&mut self.out, &self.records, !std::mem::take(&mut self.has_facts));
        self.records.clear();
        self.codec = Codec::default();
        written
    }
}

/// Appends a fact, dated 0, to a finished trace. `out` must be positioned at the trace's end.
pub fn append_fact(out: impl Write, fact: Fact) -> io::Result<()> {
    let mut writer = Writer::continuing(out);
    writer.write(&Event { time_ns: 0, kind: fact.into() })?;
    writer.flush()
}
