//! The outputs, one file each. All are functions of the trace alone.

mod accounts;
mod bars;
pub mod comparison;
mod costliest;
mod cpu;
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
pub mod screen;
mod sections;
pub mod sweep;
pub mod sweetspot;
pub mod table;
#[cfg(test)]
mod tests;
pub mod verdict;

use std::io::{BufRead, Seek, Write};

use anyhow::Result;
pub use flame::Grouping;

use faultscope_analysis::{Listing, Report, Weight};
use faultscope_text::suffix::{self, Content};
use faultscope_trace::Reader;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    /// One row per phase, file, tensor and step
    Csv,
    Markdown,
    /// One page that works offline
    Html,
    /// Folded stacks, for flamegraph.pl and compatible tools
    Folded,
    /// A flamegraph as SVG
    Flamegraph,
    /// JSON for d3-flame-graph
    D3,
    Speedscope,
    /// For ui.perfetto.dev
    Perfetto,
}

impl Format {
    /// A file suffix selects the first format here that has it. The last format is the default.
    pub const CONTENTS: [(Self, Content); 10] = [
        (Self::Speedscope, suffix::SPEEDSCOPE),
        (Self::Json, suffix::JSON),
        (Self::D3, suffix::JSON),
        (Self::Csv, suffix::CSV),
        (Self::Markdown, suffix::MARKDOWN),
        (Self::Html, suffix::HTML),
        (Self::Folded, suffix::FOLDED),
        (Self::Flamegraph, suffix::SVG),
        (Self::Perfetto, suffix::PERFETTO),
        (Self::Table, suffix::TABLE),
    ];
}

pub struct Style {
    /// The terminal's width in columns, if the output goes to one.
    pub width: Option<usize>,
    /// How many of the costliest tensors a table lists.
    pub top_tensors: usize,
    /// Whether to compare the recorded faults with the kernel's count even where they agree.
    pub is_verbose: bool,
}

impl Style {
    pub fn of_width(width: Option<usize>) -> Self {
        Self { width, top_tensors: DEFAULT_TOP_TENSORS, is_verbose: false }
    }
}

/// A part of the report that an export can omit.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Steps,
    Tensors,
    /// The traced command
    Command,
}

/// How one report is to be written.
pub struct Choice {
    pub format: Format,
    pub style: Style,
    /// `None` picks the first weight that the trace has measured.
    pub weight: Option<Weight>,
    pub grouping: Grouping,
    pub omitted: Vec<Part>,
}

impl Choice {
    /// The fewest step and tensor rows that the analysis must keep for this output.
    pub fn listing(&self) -> Listing {
        let (has_steps, has_tensors) = match self.format {
            Format::Table | Format::Markdown => (false, self.style.top_tensors > MANY_TOP_TENSORS),
            Format::Folded | Format::Flamegraph | Format::D3 | Format::Speedscope => (false, true),
            Format::Perfetto => (true, false),
            Format::Json | Format::Csv | Format::Html => (true, true),
        };
        let with = |is_used: bool, part| {
            if is_used && !self.omitted.contains(&part) { Listing::FULL } else { Listing::SUMMARY }
        };
        Listing {
            step_rows: with(has_steps, Part::Steps).step_rows,
            ..with(has_tensors, Part::Tensors)
        }
    }
}

/// Runs after the analysis, so the findings still take the omitted parts into account.
fn omit(report: &mut Report, parts: &[Part]) {
    if parts.contains(&Part::Command) {
        report.command.clear();
    }
    if parts.contains(&Part::Steps) {
        report
            .phases
            .iter_mut()
            .flat_map(|phase| &mut phase.spans)
            .for_each(|span| span.steps.clear());
    }
    if parts.contains(&Part::Tensors) {
        for row in
            report.phases.iter_mut().map(|phase| &mut phase.row).chain([&mut report.total.row])
        {
            let unlisted = row.unlisted_tensors.unwrap_or(0) + row.tensors.drain(..).count() as u64;
            row.unlisted_tensors = Some(unlisted).filter(|&count| count > 0);
        }
    }
}

pub const DEFAULT_TOP_TENSORS: usize = 5;
/// `Listing::SUMMARY` keeps at least this many of the costliest tensors.
const MANY_TOP_TENSORS: usize = 100;

pub fn write(
    report: &mut Report,
    trace: &mut Reader<impl BufRead + Seek>,
    choice: &Choice,
    out: &mut dyn Write,
) -> Result<()> {
    omit(report, &choice.omitted);
    let flame = |report| flame::Flame::of(report, choice.weight, choice.grouping);
    match choice.format {
        Format::Table => out.write_all(table::render(report, &choice.style).as_bytes())?,
        Format::Json => faultscope_text::write_json(out, report)?,
        Format::Csv => csv::write(report, trace.header(), out)?,
        Format::Markdown => out.write_all(markdown::render(report, &choice.style).as_bytes())?,
        Format::Html => out.write_all(html::report::render(report, trace)?.as_bytes())?,
        Format::Folded => flame::folded::write(&flame(report)?, out)?,
        Format::Flamegraph => flame::svg::write(&flame(report)?, out)?,
        Format::D3 => faultscope_text::write_json(out, &flame(report)?.root)?,
        Format::Speedscope => {
            faultscope_text::write_json(out, &flame::speedscope::profile(&flame(report)?))?
        }
        Format::Perfetto => perfetto::write(report, trace, out)?,
    }
    Ok(())
}
