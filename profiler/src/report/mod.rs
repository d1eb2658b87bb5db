//! The outputs, one file each. All are functions of the trace alone.

pub mod comparison;
mod csv;
pub mod diff;
pub mod escape;
pub mod fit;
mod flame;
mod grid;
pub mod html;
mod markdown;
pub mod notes;
mod perfetto;
mod sections;
pub mod sweep;
pub mod sweetspot;
pub mod table;
#[cfg(test)]
mod tests;
pub mod verdict;

use std::{
    io::{BufRead, Seek, Write},
    path::Path,
};

use anyhow::Result;
pub use flame::Grouping;

use crate::{
    analysis::{Report, Weight},
    trace::Reader,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    /// One row a phase, file, tensor and step
    Csv,
    #[value(alias = "md")]
    Markdown,
    /// One page that works offline
    Html,
    /// Folded stacks, for flamegraph.pl and its kin
    Folded,
    /// A flamegraph as SVG
    #[value(alias = "svg")]
    Flamegraph,
    /// JSON for d3-flame-graph
    D3,
    Speedscope,
    /// For ui.perfetto.dev
    Perfetto,
}

impl Format {
    pub fn of_suffix(path: Option<&Path>) -> Option<Self> {
        let suffixes = [
            (".speedscope.json", Self::Speedscope),
            (".json", Self::Json),
            (".csv", Self::Csv),
            (".md", Self::Markdown),
            (".html", Self::Html),
            (".folded", Self::Folded),
            (".svg", Self::Flamegraph),
            (".pftrace", Self::Perfetto),
            (".perfetto-trace", Self::Perfetto),
        ];
        by_suffix(path, suffixes)
    }
}

pub fn by_suffix<T, const N: usize>(path: Option<&Path>, suffixes: [(&str, T); N]) -> Option<T> {
    let name = path?.file_name()?.to_string_lossy().to_lowercase();
    suffixes.into_iter().find_map(|(suffix, format)| name.ends_with(suffix).then_some(format))
}

pub struct Style {
    /// The terminal's, in columns, if the output goes to one.
    pub width: Option<usize>,
    /// How many of the costliest tensors a table lists.
    pub top_tensors: usize,
}

/// How one report is to be written.
pub struct Choice {
    pub format: Format,
    pub style: Style,
    /// `None` is the first that the trace has.
    pub weight: Option<Weight>,
    pub grouping: Grouping,
}

pub const DEFAULT_TOP_TENSORS: usize = 5;

pub fn write(
    report: &Report,
    trace: &mut Reader<impl BufRead + Seek>,
    choice: &Choice,
    out: &mut dyn Write,
) -> Result<()> {
    let flame = || flame::Flame::of(report, choice.weight, choice.grouping);
    match choice.format {
        Format::Table => out.write_all(table::render(report, &choice.style).as_bytes())?,
        Format::Json => crate::files::output::json(out, report)?,
        Format::Csv => csv::write(report, trace.header(), out)?,
        Format::Markdown => out.write_all(markdown::render(report, &choice.style).as_bytes())?,
        Format::Html => out.write_all(html::report::render(report, trace)?.as_bytes())?,
        Format::Folded => flame::folded::write(&flame()?, out)?,
        Format::Flamegraph => flame::svg::write(&flame()?, out)?,
        Format::D3 => crate::files::output::json(out, &flame()?.root)?,
        Format::Speedscope => {
            crate::files::output::json(out, &flame::speedscope::profile(&flame()?))?
        }
        Format::Perfetto => perfetto::write(report, trace, out)?,
    }
    Ok(())
}
