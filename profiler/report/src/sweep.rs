//! A sweep's rows, for a terminal and as CSV.

use std::io::Write;

use anyhow::Result;
use faultscope_analysis::Unit;
use faultscope_analysis::sweep::{Row, Summary};
use faultscope_text::terminal::printable;

use super::{
    escape::cell,
    grid::{align, figure, mebibytes},
};

/// The figures that the table shows, each with its heading and unit.
const SHOWN: [(&str, &str, Unit); 7] = [
    ("time_to_first_token_seconds", "first\ntoken s", Unit::Plain),
    ("latency_seconds", "latency\ns", Unit::Plain),
    ("output_tokens_per_second", "output\ntokens/s", Unit::Plain),
    ("total_tokens_per_second", "in+out\ntokens/s", Unit::Plain),
    ("peak_memory_bytes", "peak\nMiB", Unit::Bytes),
    ("reloaded_bytes", "re-read\nMiB", Unit::Bytes),
    ("joules_per_output_token", "J per\ntoken", Unit::Plain),
];

fn status(row: &Row) -> String {
    format!("{:?}", row.status).to_lowercase()
}

/// A figure that the user captured has only its name to indicate its unit.
fn unit_of_capture(name: &str) -> Unit {
    if name.ends_with("_bytes") { Unit::Bytes } else { Unit::Plain }
}

/// Shows each figure's median.
pub fn table(summary: &Summary) -> String {
    let one_line = |name: &str| format!("\n{}", printable(name));
    let built_in = SHOWN.map(|(name, heading, unit)| (name, heading.to_owned(), unit));
    let captured =
        summary.captured.iter().map(|name| (name.as_str(), one_line(name), unit_of_capture(name)));
    let columns = Vec::from_iter(built_in.into_iter().chain(captured));
    let first = summary.axes.iter().map(String::as_str).chain(["status"]).map(one_line);
    let headings =
        Vec::from_iter(first.chain(columns.iter().map(|(_, heading, _)| heading.clone())));
    let rows = summary.rows.iter().map(|row| {
        let figures = columns.iter().map(|(name, _, unit)| match unit {
            Unit::Bytes => mebibytes(row.median(name).map(|bytes| bytes as u64)),
            _ => figure(row.median(name)),
        });
        let point = summary.axes.iter().map(|axis| printable(&row.point[axis]));
        point.chain([status(row)]).chain(figures).collect()
    });
    let text = align(
        headings.iter().map(String::as_str).collect(),
        rows,
        summary.axes.len() + 1..headings.len(),
    );
    let without_energy = summary
        .rows
        .iter()
        .find(|row| row.runs > 0)
        .and_then(|row| row.unmeasured.get("energy_joules"));
    text + &without_energy.map_or(String::new(), |reason| {
        format!("\n\nEnergy is not measured: {}.", printable(reason))
    }) + "\n"
}

/// The axes, the status, and then each figure's median, minimum and maximum.
pub fn csv(summary: &Summary, out: &mut dyn Write) -> Result<()> {
    let mut table = csv::Writer::from_writer(out);
    let figures = summary
        .figures
        .iter()
        .flat_map(|name| ["", "_min", "_max"].map(|suffix| cell(&format!("{name}{suffix}"))));
    let first = summary.axes.iter().map(String::as_str).chain(["status", "runs"]).map(cell);
    table.write_record(first.chain(figures).chain(["notes".to_owned()]))?;
    for row in &summary.rows {
        let figures = summary.figures.iter().flat_map(|name| {
            row.spread(name).map_or_else(Default::default, |spread| {
                [spread.median, spread.min, spread.max].map(|value| value.to_string())
            })
        });
        let first = summary
            .axes
            .iter()
            .map(|axis| cell(&row.point[axis]))
            .chain([status(row), row.runs.to_string()]);
        table.write_record(first.chain(figures).chain([cell(&row.notes.join("; "))]))?;
    }
    Ok(table.flush()?)
}
