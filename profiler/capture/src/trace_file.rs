//! The trace file, as the sink of a live recording.

use std::{fs::File, io, time::Duration};

use faultscope_host::output::Output;
use faultscope_trace::{Event, EventSink, Header, Window, Writer};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

pub enum TraceFile {
    Whole(Writer<File>),
    Newest(Box<Window>),
}

impl TraceFile {
    pub fn begin(output: Output, header: &Header, keep: Option<Duration>) -> io::Result<Self> {
        let file = output.file()?;
        let Some(keep) = keep else { return Writer::new(file, header).map(Self::Whole) };
        let keep_ns = u64::try_from(keep.as_nanos()).unwrap_or(u64::MAX);
        let renew = move |fill: &dyn Fn(&File) -> io::Result<()>| {
            output.rewrite(fill).map_err(io::Error::other)
        };
        Ok(Self::Newest(
            Window::begin(file, Box::new(renew), header.clone(), keep_ns, u64::MAX)?.into(),
        ))
    }
}

impl EventSink for TraceFile {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match self {
            Self::Whole(writer) => writer.write(event),
            Self::Newest(window) => window.write(event),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match self {
            Self::Whole(writer) => writer.flush().map(|()| writer.out()),
            Self::Newest(window) => window.flush().map(|()| window.file()),
        }?;
        // The trace must not crowd the model out. Each call starts writing what is dirty, and drops
        // what the last one had written.
        let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        if let Self::Newest(window) = self {
            window.trim()?;
        }
        self.flush()
    }
}
