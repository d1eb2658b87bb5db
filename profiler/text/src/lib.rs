//! Lenient readers for text that users supply, and formatting of what is shown to them.

pub mod input;
pub mod suffix;
pub mod terminal;
pub mod units;

use std::io::{self, Write};

/// Writes indented JSON and a final newline.
pub fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
