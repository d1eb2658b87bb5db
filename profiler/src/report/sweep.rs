//! A sweep's rows, for a terminal and as CSV.

use std::io::Write;

use anyhow::Result;

use super::{
    escape::cell,
    grid::{align, figure, mebibytes},
};
use crate::{
    experiments::sweep::summary::{Row, Summary},
    files::terminal::printable,
};

const SHOWN: [(&str, &str); 7] = [
    ("time_to_first_token_seconds", "first\ntoken s"),
    ("latency_seconds", "latency\ns"),
    ("output_tokens_per_second", "output\ntokens/s"),
    ("total_tokens_per_second", "in+out\ntokens/s"),
    ("peak_memory_bytes", "peak\nMiB"),
    ("reloaded_bytes", "re-read\nMiB"),
    ("joules_per_output_token", "J per\ntoken"),
];

fn status(row: &Row) -> String {
    format!("{:?}", row.status).to_lowercase()
}

/// Medians.
pub fn table(summary: &Summary) -> String {
    let captured = summary.captured.iter();
    let columns = Vec::from_iter(
        SHOWN.into_iter().chain(captured.map(|name| (name.as_str(), name.as_str()))),
    );
    let names = summary
        .axes
        .iter()
        .map(String::as_str)
        .chain(["status"])
        .chain(columns.iter().map(|it| it.1));
    let headings = Vec::from_iter(names.map(|name| {
        if SHOWN.iter().any(|it| it.1 == name) {
            name.to_owned()
        } else {
            format!("\n{}", printable(name))
        }
    }));
    let rows = summary.rows.iter().map(|row| {
        let figures = columns.iter().map(|(name, _)| match row.spread(name).map(|it| it.median) {
            median if name.ends_with("_bytes") => mebibytes(median.map(|it| it as u64)),
            median => figure(median),
        });
        summary
            .axes
            .iter()
            .map(|axis| printable(&row.point[axis]))
            .chain([status(row)])
            .chain(figures)
            .collect()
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

/// The axes, the status, and then each figure's median, least and greatest.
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
            row.spread(name).map_or_else(Default::default, |it| {
                [it.median, it.min, it.max].map(|value| value.to_string())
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
