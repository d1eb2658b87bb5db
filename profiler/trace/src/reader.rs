//! Streams a trace's events, in any number of passes, with memory bounded by one chunk.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Event, EventKind, FORMAT_VERSION, Fact, Header, MAGIC,
    chunk::{self, Chunk},
    codec::Codec,
};

const RECORD_AGAIN: &str = "the trace's header is cut or damaged; copy or record it again";

pub struct Reader<R> {
    input: R,
    header: Header,
    events_start: u64,
    damaged: bool,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file; name a trace file");
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<R: BufRead + Seek> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let start = chunk::read_up_to(&mut input, MAGIC.len() + 4)?;
        let Some(version) = start.strip_prefix(MAGIC) else {
            bail!("it is not a faultscope trace; record one with `faultscope trace`");
        };
        let version = u32::from_le_bytes(version.try_into().ok().context(RECORD_AGAIN)?);
        ensure!(
            version <= FORMAT_VERSION,
            "it has trace format version {version}, and this faultscope reads up to version \
             {FORMAT_VERSION}; install a newer faultscope"
        );
        ensure!(version != 0, RECORD_AGAIN);
        let json = chunk::read_whole(&mut input, false)?.context(RECORD_AGAIN)?;
        let header: Header = serde_json::from_slice(&json).ok().context(RECORD_AGAIN)?;
        let page_size = header.system.page_size;
        ensure!(
            page_size.is_power_of_two() && (1 << 10..=1 << 20).contains(&page_size),
            RECORD_AGAIN
        );
        let events_start = input.stream_position()?;
        // Traces from releases without masking hold the raw command.
        Ok(Self { input, header: header.masked(), events_start, damaged: false })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The bytes after the header.
    pub(super) fn into_chunks(mut self) -> std::io::Result<R> {
        self.input.seek(SeekFrom::Start(self.events_start)).map(|_| self.input)
    }

    /// Whether any pass so far met bytes that it had to skip.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    pub fn for_each_event(&mut self, visit: impl FnMut(Event)) -> Result<()> {
        self.replay(false, visit)
    }

    /// Quicker than `for_each_event`: it does not decode the other records.
    pub fn for_each_fact(&mut self, mut visit: impl FnMut(u64, Fact)) -> Result<()> {
        self.replay(true, |event| {
            if let EventKind::Fact(fact) = event.kind {
                visit(event.time_ns, *fact);
            }
        })
    }

    /// The time of the last event of the run. This reads the whole trace.
    pub fn duration_ns(&mut self) -> Result<u64> {
        let mut end_ns = 0;
        self.for_each_event(|event| end_ns = end_ns.max(event.run_time_ns().unwrap_or(0)))?;
        Ok(end_ns)
    }

    fn replay(&mut self, facts_only: bool, mut visit: impl FnMut(Event)) -> Result<()> {
        self.input.seek(SeekFrom::Start(self.events_start))?;
        loop {
            let data = match chunk::read(&mut self.input, facts_only)? {
                Chunk::Whole(data) => data,
                Chunk::Damaged => {
                    self.damaged = true;
                    continue;
                }
                Chunk::End => return Ok(()),
            };
            let mut codec = Codec::default();
            let mut records = data.as_slice();
            while !records.is_empty() {
                match codec.decode(&mut records, facts_only) {
                    Ok(None) => {}
                    Ok(Some(Event { time_ns, kind })) => visit(Event {
                        time_ns: time_ns.saturating_sub(self.header.dropped_ns),
                        kind,
                    }),
                    Err(_) => {
                        self.damaged = true;
                        break;
                    }
                }
            }
        }
    }
}
