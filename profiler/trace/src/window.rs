//! A trace that keeps only its newest part, so that it can be recorded for days.
//!
//! The file grows to twice the length to keep. Then its second half is copied to a new file, after
//! the facts that were in force when that half began, and the new file replaces the old.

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

/// The window may run over by `1 / PARTS` of its length, or by the time between two flushes.
const PARTS: u64 = 32;
const COPY_BYTES: u64 = 256 << 10;

/// Creates a readable file, calls its argument to fill it, and only then replaces the old file.
type ReplaceFile = dyn Fn(&dyn Fn(&File) -> io::Result<()>) -> io::Result<File> + Send;

/// A chunk boundary at which the trace can be cut.
struct CutPoint {
    time_ns: u64,
    offset: u64,
    moment: Moment,
}

pub struct Window {
    writer: Writer<File>,
    replace_file: Box<ReplaceFile>,
    header: Header,
    keep_ns: u64,
    most_bytes: u64,
    standing: Standing,
    cut_points: VecDeque<CutPoint>,
    /// The run time at which the file now begins.
    start_ns: u64,
    latest_ns: u64,
}

impl Window {
    /// `file` must also be readable. Less than `keep_ns` is kept if that would exceed `most_bytes`.
    pub fn begin(
        file: File,
        replace_file: Box<ReplaceFile>,
        header: Header,
        keep_ns: u64,
        most_bytes: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            writer: Writer::new(file, &header)?,
            replace_file,
            header,
            keep_ns,
            most_bytes,
            standing: Standing::default(),
            cut_points: VecDeque::new(),
            start_ns: 0,
            latest_ns: 0,
        })
    }

    pub fn file(&self) -> &File {
        self.writer.out()
    }

    /// Drops the events that are older than the window.
    pub fn trim(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        let (file, end) = (self.writer.out(), self.writer.out().stream_position()?);
        let is_past_limit = |point: &CutPoint| {
            point.time_ns.saturating_add(self.keep_ns) <= self.latest_ns
                || end - point.offset > self.most_bytes / 2
        };
        let Some(cut) = self.cut_points.iter().rposition(is_past_limit) else { return Ok(()) };
        let opening = self.opening(&self.cut_points[cut])?;
        let (from, to) = (self.cut_points[cut].offset, opening.len() as u64);
        if to >= from {
            return Ok(());
        }
        let new_file = (self.replace_file)(&|mut new| {
            new.write_all(&opening)?;
            let mut piece = Vec::new();
            (from..end).step_by(COPY_BYTES as usize).try_for_each(|start| {
                piece.resize(COPY_BYTES.min(end - start) as usize, 0);
                file.read_exact_at(&mut piece, start).and_then(|()| new.write_all(&piece))
            })
        })?;
        self.writer = Writer::continuing(new_file);
        self.start_ns = self.cut_points[cut].time_ns;
        self.cut_points.drain(..=cut);
        self.cut_points.iter_mut().for_each(|point| point.offset -= from - to);
        Ok(())
    }

    fn opening(&self, point: &CutPoint) -> io::Result<Vec<u8>> {
        let (time_ns, clock) = (point.time_ns, self.header.clock);
        let clock = Clock {
            monotonic_ns: clock.monotonic_ns + time_ns,
            boottime_ns: clock.boottime_ns + time_ns,
            realtime_ns: clock.realtime_ns + time_ns,
        };
        let mut bytes = Vec::new();
        let mut writer =
            Writer::new(&mut bytes, &Header { clock, dropped_ns: time_ns, ..self.header.clone() })?;
        for fact in self.standing.facts_at(&point.moment) {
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
            self.cut_points.back().map_or((self.start_ns, 0), |last| (last.time_ns, last.offset));
        if self.latest_ns - last_ns >= self.keep_ns / PARTS
            || offset - last_offset >= self.most_bytes / PARTS
        {
            self.cut_points.push_back(CutPoint {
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
