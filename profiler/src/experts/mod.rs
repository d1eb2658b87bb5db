//! Mixtures of experts: where each expert lies, and which ones an engine chose. No I/O.

pub mod ggml;
mod table;

pub use table::{ExpertId, ExpertTable, Layer, Stack, count_in};
