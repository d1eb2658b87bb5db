//! What a phase is, and when one begins. Nothing here does I/O, so live and imported traces share it.
//!
//! Every source of phases produces [`Cue`]s: a marker line, a slice of another tool's capture, or a
//! call that a recipe matches. The [`Tracker`] turns cues into the facts of a trace.

mod batch;
mod cue;
mod device;
pub mod ggml;
mod interpreter;
pub mod marker;
pub mod marks;
mod priority;
mod role;
pub mod scan;
mod slices;
mod speculation;
mod tracker;
mod transfer;

pub use cue::Cue;
pub use device::Device;
pub use interpreter::Interpreter;
pub use priority::{Function, most_useful_first};
pub use role::PhaseRole;
pub use slices::Slices;
pub use tracker::{Action, IDLE_AFTER_NS, Tracker};
pub use transfer::Transfer;
