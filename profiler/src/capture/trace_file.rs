//! The trace file, as the sink of a live recording.

use std::{fs::File, io};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::trace::{Event, EventSink, Header, Writer};

pub struct TraceFile(Writer<File>);

impl TraceFile {
    pub fn begin(file: File, header: &Header) -> io::Result<Self> {
        Writer::new(file, header).map(Self)
    }
}

impl EventSink for TraceFile {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.0.write(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()?;
        // The trace must not crowd the model out. Each call starts writing what is dirty, and drops
        // what the last one had written.
        let _ = posix_fadvise(self.0.out(), 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        Ok(())
    }
}
