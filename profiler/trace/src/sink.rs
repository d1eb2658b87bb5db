//! Where a recording's events go.

use std::io;

use super::Event;

pub trait EventSink {
    fn write(&mut self, event: &Event) -> io::Result<()>;

    /// Writes out buffered events, so that they survive if this process is killed.
    fn flush(&mut self) -> io::Result<()>;

    /// Called after the last event.
    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

impl EventSink for std::sync::mpsc::Sender<Event> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.send(event.clone()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
