//! Whatever makes several runs and compares them.

pub mod child_trace;
pub mod sweep;
pub mod sweetspot;
