//! The high-volume events: faults, page cache changes, waits and samples of the CPU. All back ends
//! write the same ones.

use std::ops::Range;

use super::Fact;

/// A model file's number within one trace.
pub type FileId = u32;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Time since the start of the trace. For an event with a duration, this is its end.
    pub time_ns: u64,
    pub kind: EventKind,
}

impl Event {
    /// The event's time, as evidence that the run lasted that long. `None` for a sensor reading,
    /// since an imported log may continue after the run has ended.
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
    Cpu(CpuSample),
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
    /// For a fault on a swapped-out copy of weights: the model byte that it was copied from.
    pub copy_of: Option<Place>,
    /// Recorded only for faults in a model mapping.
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

/// A syscall that loaded model data without fault events.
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
    /// Indexed by the number that stands for each kind in a trace file.
    pub const ALL: [Self; 4] = [Self::Populate, Self::Lock, Self::Read, Self::DirectRead];
}

/// What a thread was doing in its own code when a timer interrupted it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuSample {
    pub tid: u32,
    /// The CPU time that the sample stands for.
    pub period_ns: u64,
    /// Which of several timers took it. Their periods are unrelated, so each can check the others.
    pub timer: u8,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// A register pointed at this model byte, in its mapping or in a copy.
    Weights(Place),
    /// A register pointed into the heap that may hold copies whose places are unknown. Blocks of
    /// `HEAP_BLOCK_BYTES` are numbered in order of address, from an arbitrary origin.
    Heap {
        block: u64,
    },
    /// The thread was in a loop that waits for another.
    Spinning,
    Other,
}

pub const HEAP_BLOCK_BYTES: u64 = 64 << 10;

impl From<Fact> for EventKind {
    fn from(fact: Fact) -> Self {
        Self::Fact(Box::new(fact))
    }
}
