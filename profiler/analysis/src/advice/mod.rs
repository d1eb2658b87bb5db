//! What to conclude from a report, and what to change. Nothing here touches the kernel.

pub mod expert_cache;
pub(crate) mod findings;
pub mod fit;
pub mod pin;

use std::{
    io::{BufRead, Seek},
    path::Path,
};

use anyhow::{Context, Result};

use faultscope_trace::Reader;

use crate::measure::{Listing, Report, analyse};

/// The whole report of a trace: its measures, and the findings that follow from them.
pub fn assess(trace: &mut Reader<impl BufRead + Seek>, listing: Listing) -> Result<Report> {
    let mut report = analyse(trace, listing)?;
    report.findings = findings::find(&report);
    Ok(report)
}

/// The whole report of a trace file.
pub fn load(trace: &Path, listing: Listing) -> Result<Report> {
    Reader::open(trace)
        .and_then(|mut reader| assess(&mut reader, listing))
        .with_context(|| cannot_read(trace))
}

pub fn cannot_read(trace: &Path) -> String {
    format!("cannot read {}", trace.display())
}
