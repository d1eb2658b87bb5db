//! Tidy rows with the same columns for every trace, so that a fleet's files can be read as one.

use std::{
    io::Write,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use faultscope_analysis::{Metric, Report, Row};
use faultscope_trace::Header;
use serde::Serialize;
use serde_json::Value;

use super::escape::cell;

const RUN_COLUMNS: [&str; 11] = [
    "started",
    "command",
    "backend",
    "kernel",
    "arch",
    "page_size",
    "cold",
    "memory_limit_bytes",
    "exit_code",
    "complete",
    "lost_events",
];
const SUBJECT_COLUMNS: [&str; 5] = ["scope", "phase", "file", "tensor", "step"];
/// The columns that come from the JSON too, but are not in [`Metric::COMPARABLE`].
const OTHER_KEYS: [&str; 7] = [
    "layer",
    "type",
    "size_bytes",
    "start_ns",
    "pattern",
    "working_set_method.bound",
    "energy_flags",
];

/// The last columns, which only a request or a tensor has.
const LAST_KEYS: [&str; 6] = [
    "request",
    "prompt_tokens",
    "generated_tokens",
    "time_to_first_token_ns",
    "overlaps",
    "cpu_error_ns",
];

/// `report` is mutable only for `figures_of`, and ends up unchanged.
pub fn write(report: &mut Report, header: &Header, out: &mut dyn Write) -> Result<()> {
    let keys =
        Vec::from_iter(OTHER_KEYS.into_iter().chain(Metric::comparable_keys()).chain(LAST_KEYS));
    let mut table = csv::Writer::from_writer(out);
    let names = RUN_COLUMNS.iter().chain(&SUBJECT_COLUMNS).chain(&keys);
    table.write_record(names.map(|name| name.replace('.', "_"))).map_err(std::io::Error::from)?;
    let run = run_cells(report, header);
    let mut row = |subject: [&str; 5], json: Value| {
        let figures =
            keys.iter().map(|key| text(key.split('.').fold(&json, |json, part| &json[part])));
        let cells = run.iter().cloned().chain(subject.map(cell)).chain(figures);
        table.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => std::io::Error::other(format!("{other:?}")),
        })
    };
    for phase in &mut report.phases {
        let mut figures = figures_of(&mut phase.row);
        figures["start_ns"] = phase.start_ns.into();
        let name = phase.name.as_str();
        row(["phase", name, "", "", ""], figures)?;
        for file in &phase.row.files {
            row(["file", name, &file.path, "", ""], json(file))?;
        }
        for tensor in &phase.row.tensors {
            row(["tensor", name, &report.files[tensor.file].path, &tensor.name, ""], json(tensor))?;
        }
        let mut number = 0;
        for step in phase.steps() {
            let mut figures = json(step);
            figures["steps"] = step.merged_steps.into();
            row(["step", name, "", "", &number.to_string()], figures)?;
            number += step.count();
        }
    }
    for request in &report.requests {
        let mut figures = json(request);
        figures["request"] = request.id.as_str().into();
        row(["request", "", "", "", ""], figures)?;
    }
    row(["total", "", "", "", ""], figures_of(&mut report.total.row))?;
    Ok(table.flush()?)
}

/// The row as JSON, without its tensors, which can take gigabytes.
fn figures_of(row: &mut Row) -> Value {
    let tensors = std::mem::take(&mut row.tensors);
    let figures = json(&*row);
    row.tensors = tensors;
    figures
}

fn run_cells(report: &Report, header: &Header) -> [String; RUN_COLUMNS.len()] {
    let started = Some(header.clock.realtime_ns).filter(|&ns| ns > 0);
    let started = started.map(|ns| {
        humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(ns)).to_string()
    });
    let system = &report.system;
    [
        json(started),
        json(report.command.join(" ")),
        json(&report.backend),
        json(&system.kernel),
        json(&system.arch),
        json(system.page_size),
        json(report.cold),
        json(report.memory_limit_bytes),
        json(report.exit_code),
        json(report.complete),
        json(report.lost_events),
    ]
    .map(|value| text(&value))
}

fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// A value that was not measured becomes an empty cell.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => cell(text),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(" "),
        other => other.to_string(),
    }
}
