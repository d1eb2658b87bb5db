//! The facts that a capture records, and the file that holds them. See `docs/internals/trace-format.md`.

mod bounds;
mod chunk;
mod codec;
mod copies;
mod event;
mod fact;
mod header;
pub mod masking;
mod memory;
pub mod paging;
pub mod power;
mod reader;
mod signal;
mod sink;
mod standing;
#[cfg(test)]
mod tests;
mod window;
mod writer;

pub use bounds::{Bounds, ByteBounds};
pub use copies::{CopyRoute, HeapPart, HeapSample};
pub use event::{
    CpuSample, Event, EventKind, Extent, Fault, FileId, HEAP_BLOCK_BYTES, Place, StackUse, Wait,
    WaitKind, Work,
};
pub use fact::{
    CpuTime, Fact, KernelCounts, MappingSample, ModelFile, Outcome, PhaseSource, RefusedLock,
    RequestMark, RequestStage, Route, Rusage, Sample, SampleKind, WrittenFile,
};
pub use faultscope_weights::{ContextShape, Shape, Tensor};
pub use header::{Clock, Header, System};
pub use memory::{Memory, MemorySpeed, MemorySpeeds, SystemMemory};
pub use reader::Reader;
pub use signal::Signal;
pub use sink::EventSink;
pub use window::Window;
pub use writer::{Writer, append_fact};

/// The smallest file that may be guessed to hold weights from its access pattern alone.
pub const MIN_GUESSED_BYTES: u64 = 32 << 20;
pub const NO_MODEL: &str = "no model file was found; name it with --model";
pub const MAGIC: &[u8; 8] = b"FAULTSCP";
/// Raised for new facts that an older reader must not skip, such as `missing` in version 2.
const FORMAT_VERSION: u32 = 3;
