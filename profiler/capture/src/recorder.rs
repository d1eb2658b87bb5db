//! Passes events to a sink, joining page-cache events for adjacent pages.

use std::{collections::HashSet, io, sync::mpsc};

use faultscope_sys::clock::now_ns;
use faultscope_trace::{Event, EventKind, EventSink, Extent, Fact, Signal};

/// A joined event has one time, so this is how far a page's time can be off.
const JOIN_WITHIN_NS: u64 = 1_000_000;

/// For the progress line.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub loaded_bytes: u64,
    pub evicted_bytes: u64,
    pub major_faults: u64,
}

struct Joined {
    first_ns: u64,
    last_ns: u64,
    extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Movement {
    Insertion,
    Eviction,
}

/// Takes facts, each with its `CLOCK_MONOTONIC` time, from other threads.
pub type SideFacts = mpsc::Sender<(u64, Fact)>;

pub struct Recorder {
    side_facts: (SideFacts, mpsc::Receiver<(u64, Fact)>),
    sink: Box<dyn EventSink>,
    origin_ns: u64,
    /// Indexed by `Movement`. Under memory pressure insertions and evictions interleave.
    pending: [Option<Joined>; 2],
    warnings: HashSet<String>,
    /// After a failed write nothing more is written; the target runs on undisturbed.
    error: Option<io::Error>,
    pub totals: Totals,
}

impl Recorder {
    /// `origin_ns` is time 0 of the trace, on `CLOCK_MONOTONIC`.
    pub fn new(sink: impl EventSink + 'static, origin_ns: u64) -> Self {
        Self {
            sink: Box::new(sink),
            origin_ns,
            side_facts: mpsc::channel(),
            pending: [None, None],
            warnings: HashSet::new(),
            error: None,
            totals: Totals::default(),
        }
    }

    pub fn event(&mut self, time_ns: u64, kind: impl Into<EventKind>) {
        let kind = kind.into();
        if matches!(kind, EventKind::Fault(fault) if fault.major && fault.place.is_some()) {
            self.totals.major_faults += 1;
        }
        self.write_pending();
        self.write(time_ns, kind);
    }

    pub fn fact(&mut self, fact: Fact) {
        self.event(now_ns(), fact);
    }

    pub fn side_facts(&self) -> SideFacts {
        self.side_facts.0.clone()
    }

    pub fn take_side_facts(&mut self) {
        while let Ok((time_ns, fact)) = self.side_facts.1.try_recv() {
            self.event(time_ns, fact);
        }
    }

    /// Says that this capture cannot record the signal, and why.
    pub fn missing(&mut self, signal: Signal, reason: &str) {
        self.fact(Fact::Missing { signal, reason: reason.to_owned() });
    }

    /// Records a gap of unknown length as one lost event, and warns of it.
    pub fn gap(&mut self, cause: &str, message: String) {
        self.fact(Fact::Lost { cause: cause.to_owned(), count: 1 });
        self.warn(message);
    }

    /// Each message is recorded once.
    pub fn warn(&mut self, message: String) {
        if self.warnings.insert(message.clone()) {
            self.fact(Fact::Warning { message });
        }
    }

    pub fn page_cache(&mut self, time_ns: u64, movement: Movement, extent: Extent) {
        match movement {
            Movement::Insertion => self.totals.loaded_bytes += extent.length,
            Movement::Eviction => self.totals.evicted_bytes += extent.length,
        }
        let opposite = &self.pending[1 - movement as usize];
        // A page's own insertions and evictions must keep their order.
        if opposite.as_ref().is_some_and(|other| other.overlaps(&extent)) {
            self.write_pending();
        }
        let pending = &mut self.pending[movement as usize];
        if !pending.as_mut().is_some_and(|joined| joined.extend(time_ns, &extent)) {
            let ended = pending.replace(Joined { first_ns: time_ns, last_ns: time_ns, extent });
            self.write_joined(movement, ended);
        }
    }

    /// Makes everything so far survive a kill.
    pub fn flush(&mut self) {
        self.take_side_facts();
        self.write_pending();
        if self.error.is_none() {
            self.error = self.sink.flush().err();
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.take_side_facts();
        self.write_pending();
        self.error.map_or_else(|| self.sink.finish(), Err)
    }

    fn write_pending(&mut self) {
        for movement in [Movement::Eviction, Movement::Insertion] {
            let ended = self.pending[movement as usize].take();
            self.write_joined(movement, ended);
        }
    }

    fn write_joined(&mut self, movement: Movement, joined: Option<Joined>) {
        let Some(Joined { last_ns, extent, .. }) = joined else { return };
        match movement {
            Movement::Insertion => self.write(last_ns, EventKind::Inserted(extent)),
            Movement::Eviction => self.write(last_ns, EventKind::Evicted(extent)),
        }
    }

    fn write(&mut self, time_ns: u64, kind: EventKind) {
        if self.error.is_none() {
            let time_ns = time_ns.saturating_sub(self.origin_ns);
            self.error = self.sink.write(&Event { time_ns, kind }).err();
        }
    }
}

impl Joined {
    fn overlaps(&self, other: &Extent) -> bool {
        let (mine, theirs) = (self.extent.range(), other.range());
        self.extent.file == other.file && mine.start < theirs.end && theirs.start < mine.end
    }

    fn extend(&mut self, time_ns: u64, next: &Extent) -> bool {
        let follows = next.file == self.extent.file
            && next.offset == self.extent.range().end
            && time_ns < self.first_ns + JOIN_WITHIN_NS;
        if follows {
            self.extent.length += next.length;
            self.last_ns = time_ns;
        }
        follows
    }
}
