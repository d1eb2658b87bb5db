//! Where phase boundaries come from: markers, uprobes, or the command's output.

pub mod markers;
pub mod output;
pub mod probes;
pub mod recipes;
pub mod socket;
pub mod symbols;
pub mod tracker;
