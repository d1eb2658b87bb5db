//! Turns other tools' captures into traces. See `docs/reference/import.md`.
//!
//! A reader puts what it finds into a [`Capture`], in any order; `convert` then picks the files
//! and writes the events in order of time.

#[cfg(target_os = "linux")]
pub mod android;
mod bursts;
mod capture;
mod convert;
pub mod fault_samples;
mod files;
mod folios;
mod ftrace;
mod identity;
mod lines;
mod perfetto;
mod record;
mod sorter;
mod source;
mod survey;
pub mod tegrastats;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Read, Write};

use anyhow::{Result, bail};
use capture::Capture;
use faultscope_phases::marks::Rules;
pub use files::Choice;
pub use identity::Inode;
use source::Kind;

const INSERTION: &str = "mm_filemap_add_to_page_cache";
const EVICTION: &str = "mm_filemap_delete_from_page_cache";

#[derive(Default)]
pub struct Options {
    /// Empty for every file.
    pub files: Vec<Choice>,
    pub page_size: Option<u64>,
    pub rules: Rules,
    pub tegrastats: tegrastats::Options,
}

pub fn import(input: impl Read, options: &Options, trace: impl Write) -> Result<()> {
    let (kind, input) = source::open(input)?;
    match kind {
        Kind::Tegrastats => tegrastats::import(input, &options.tegrastats, trace),
        _ if options.tegrastats.onto.is_some() => {
            bail!("--onto takes a tegrastats log, and this is not one")
        }
        _ => convert::write(read_events(kind, input, options)?, options, trace),
    }
}

fn read_events(kind: Kind, input: impl BufRead, options: &Options) -> Result<Capture<'_>> {
    match kind {
        Kind::Perfetto => perfetto::read(input, Capture::new("perfetto", options)),
        _ => ftrace::read(input, Capture::new("ftrace", options)),
    }
}

pub fn is_page_size(bytes: u64) -> bool {
    bytes.is_power_of_two() && (survey::SMALLEST_PAGE..=256 << 10).contains(&bytes)
}
