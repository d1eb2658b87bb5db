//! The outputs, one file each. All are functions of the report alone.

pub mod comparison;
mod grid;
mod json;
mod notes;
mod table;

use std::io::{self, Write};

use crate::analysis::Report;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub struct Style {
    /// The terminal's, in columns, if the output goes to one.
    pub width: Option<usize>,
    /// How many of the costliest tensors a table lists.
    pub top_tensors: usize,
}

pub const DEFAULT_TOP_TENSORS: usize = 5;

pub fn write(report: &Report, format: Format, style: &Style, out: impl Write) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    match format {
        Format::Table => out.write_all(table::render(report, style).as_bytes())?,
        Format::Json => json::write(report, &mut out)?,
    }
    out.flush()
}
