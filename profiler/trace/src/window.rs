//! A trace that keeps only its newest part, so that it can be recorded for days.
//!
//! It grows to twice what is to be kept. Then its second half is copied to a new file, behind the
//! facts that held when that half began, and that file takes its place.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::FileExt,
};

use super::{
    Clock, Event, EventSink, Header, Writer,
    standing::{Moment, Standing},
};

/// What is kept is longer than asked by at most this part, or by the time between two flushes.
const PARTS: u64 = 32;
const COPY_BYTES: u64 = 256 << 10;

/// Makes a readable file, has it filled, and only then puts it in the place of the last one.
type Renew = dyn Fn(&dyn Fn(&File) -> io::Result<()>) -> io::Result<File> + Send;

/// A place where the trace can be cut.
struct Seam {
    time_ns: u64,
    offset: u64,
    moment: Moment,
}

pub struct Window {
    writer: Writer<File>,
    renew: Box<Renew>,
    header: Header,
    keep_ns: u64,
    most_bytes: u64,
    standing: Standing,
    seams: VecDeque<Seam>,
    /// Where the file now begins.
    start_ns: u64,
    latest_ns: u64,
}

impl Window {
    /// `file` must be readable too. Less than `keep_ns` is kept where that would pass `most_bytes`.
    pub fn begin(
        file: File,
        renew: Box<Renew>,
        header: Header,
        keep_ns: u64,
        most_bytes: u64,
    ) -> io::Result<Self> {
        let (writer, standing) = (Writer::new(file, &header)?, Standing::default());
        Ok(Self {
            writer,
            renew,
            header,
            keep_ns,
            most_bytes,
            standing,
            seams: VecDeque::new(),
            start_ns: 0,
            latest_ns: 0,
        })
    }

    pub fn file(&self) -> &File {
        self.writer.out()
    }

    /// Drops all that is older than what is to be kept.
    pub fn trim(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        let (file, end) = (self.writer.out(), self.writer.out().stream_position()?);
        let is_spare = |seam: &Seam| {
            seam.time_ns.saturating_add(self.keep_ns) <= self.latest_ns
                || end - seam.offset > self.most_bytes / 2
        };
        let Some(cut) = self.seams.iter().rposition(is_spare) else { return Ok(()) };
        let opening = self.opening(&self.seams[cut])?;
        let (from, to) = (self.seams[cut].offset, opening.len() as u64);
        if to >= from {
            return Ok(());
        }
        let renewed = (self.renew)(&|mut new| {
            new.write_all(&opening)?;
            let mut piece = Vec::new();
            (from..end).step_by(COPY_BYTES as usize).try_for_each(|start| {
                piece.resize(COPY_BYTES.min(end - start) as usize, 0);
                file.read_exact_at(&mut piece, start).and_then(|()| new.write_all(&piece))
            })
        })?;
        self.writer = Writer::continuing(renewed);
        self.start_ns = self.seams[cut].time_ns;
        self.seams.drain(..=cut);
        self.seams.iter_mut().for_each(|seam| seam.offset -= from - to);
        Ok(())
    }

    fn opening(&self, seam: &Seam) -> io::Result<Vec<u8>> {
        let (time_ns, clock) = (seam.time_ns, self.header.clock);
        let clock = Clock {
            monotonic_ns: clock.monotonic_ns + time_ns,
            boottime_ns: clock.boottime_ns + time_ns,
            realtime_ns: clock.realtime_ns + time_ns,
        };
        let mut bytes = Vec::new();
        let mut writer =
            Writer::new(&mut bytes, &Header { clock, dropped_ns: time_ns, ..self.header.clone() })?;
        for fact in self.standing.facts_at(&seam.moment) {
            writer.write(&Event { time_ns, kind: fact.into() })?;
        }
        writer.flush()?;
        Ok(bytes)
    }
}

impl EventSink for Window {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.latest_ns = self.latest_ns.max(event.time_ns);
        self.standing.observe(event);
        self.writer.write(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        let offset = self.writer.out().stream_position()?;
        let (last_ns, last_offset) =
            self.seams.back().map_or((self.start_ns, 0), |last| (last.time_ns, last.offset));
        if self.latest_ns - last_ns >= self.keep_ns / PARTS
            || offset - last_offset >= self.most_bytes / PARTS
        {
            self.seams.push_back(Seam {
                time_ns: self.latest_ns,
                offset,
                moment: self.standing.moment.clone(),
            });
        }
        let is_full =
            (self.latest_ns - self.start_ns) / 2 > self.keep_ns || offset > self.most_bytes;
        if is_full { self.trim() } else { Ok(()) }
    }
}
