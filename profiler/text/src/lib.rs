//! Reads text as people save it, and writes text for people to read.

pub mod input;
pub mod suffix;
pub mod terminal;
pub mod units;

use std::io::{self, Write};

/// Indented, and ending in a newline.
pub fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
