//! The events that come by the million. Every back end writes these same ones.

use std::ops::Range;

use super::Fact;

/// A model file's number within one trace.
pub type FileId = u32;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Since the start of the trace. For something that took time, its end.
    pub time_ns: u64,
    pub kind: EventKind,
}

impl Event {
    /// A time that the run is known to have reached. A sensor's reading gives none, since an
    /// imported log may go on after the run has ended.
    pub fn run_time_ns(&self) -> Option<u64> {
        match &self.kind {
            EventKind::Fact(fact) if matches!(**fact, Fact::Reading(_)) => None,
            _ => Some(self.time_ns),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Fault(Fault),
    Inserted(Extent),
    Evicted(Extent),
    Wait(Wait),
    Fact(Box<Fact>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fault {
    pub tid: u32,
    /// `None` when the fault's entry was not seen.
    pub latency_ns: Option<u64>,
    pub major: bool,
    /// The thread slept or read model pages ahead.
    pub blocked: bool,
    /// `None` outside the model mappings.
    pub place: Option<Place>,
    /// A major fault on anonymous memory.
    pub swapped: bool,
    /// For a fault on swap: the model byte whose copy it was on.
    pub copy_of: Option<Place>,
    /// Only a fault with a place has one.
    pub stack: Option<StackUse>,
}

/// The call stack of a blocking fault, and the model bytes that its thread loaded meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackUse {
    pub id: u32,
    pub loaded_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub file: FileId,
    pub offset: u64,
}

/// Bytes of a model file.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Extent {
    pub file: FileId,
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    pub fn new(file: FileId, bytes: Range<u64>) -> Self {
        Self { file, offset: bytes.start, length: bytes.end.saturating_sub(bytes.start) }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

/// A system call that brought model data in without fault events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    pub tid: u32,
    pub kind: WaitKind,
    pub duration_ns: u64,
    /// The thread slept or read model pages from storage.
    pub blocked: bool,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitKind {
    Populate,
    Lock,
    Read,
    DirectRead,
}

impl WaitKind {
    /// In the order of their numbers in the file.
    pub const ALL: [Self; 4] = [Self::Populate, Self::Lock, Self::Read, Self::DirectRead];
}

impl From<Fact> for EventKind {
    fn from(fact: Fact) -> Self {
        Self::Fact(Box::new(fact))
    }
}
