//! The report as JSON.

use std::io::{self, Write};

use crate::analysis::Report;

pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, report)?;
    writeln!(out)
}
