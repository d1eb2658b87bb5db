//! Aligned columns of text, and how each kind of figure is written in them.

use comfy_table::{CellAlignment, Table, presets};
use faultscope_analysis::{Bound, Measures, Pattern, Row, WorkingSetMethod};
use faultscope_text::{
    terminal::printable,
    units::{Nanos, significant},
};

use super::escape::markdown_table;

pub const NOT_MEASURED: &str = "–";
const NOTABLY_EVICTED_BYTES: u64 = 8 << 20;
const MAX_NAME_CHARACTERS: usize = 40;

/// A heading, and the text of a row's cell.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// A table's text, before it is aligned or marked up. The first column names the rows.
pub struct Cells {
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Cells {
    pub fn of<'a, T: 'a>(
        heading: &'static str,
        columns: impl IntoIterator<Item = &'a Column<T>>,
        rows: &[(String, &T)],
    ) -> Self {
        let columns = Vec::from_iter(columns);
        let headings = [heading].into_iter().chain(columns.iter().map(|(heading, _)| *heading));
        let rows = rows.iter().map(|(name, row)| {
            [name.clone()].into_iter().chain(columns.iter().map(|(_, cell)| cell(row))).collect()
        });
        Self { headings: headings.collect(), rows: rows.collect() }
    }

    pub fn without_empty_columns(mut self) -> Self {
        for column in (1..self.headings.len()).rev() {
            if self.rows.iter().all(|row| ["", NOT_MEASURED].contains(&row[column].as_str())) {
                self.headings.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        self.rows.iter().flat_map(|row| &row[1..]).any(|cell| cell.contains(text))
    }

    /// Empty without rows.
    pub fn aligned(self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let figures = 1..self.headings.len();
        let rows = self.rows.into_iter().map(|mut row| {
            row[0] = shorten(&row[0]);
            row
        });
        align(self.headings, rows, figures)
    }

    pub fn markdown(self) -> String {
        match self.rows.is_empty() {
            true => String::new(),
            false => markdown_table(&self.headings, self.rows.into_iter()),
        }
    }
}

pub fn align(
    headings: Vec<&str>,
    rows: impl Iterator<Item = Vec<String>>,
    numeric_columns: std::ops::Range<usize>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((u16::from(index > 0) * 2, 0));
        if numeric_columns.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    // Headings have two lines, and the first may be empty in every column.
    table.trim_fmt().trim_start_matches('\n').to_owned()
}

/// Keeps the end, where tensor names differ.
fn shorten(name: &str) -> String {
    let name = printable(name);
    match name.chars().count().checked_sub(MAX_NAME_CHARACTERS) {
        Some(excess @ 1..) => "…".chars().chain(name.chars().skip(excess + 1)).collect(),
        _ => name,
    }
}

pub fn number(value: Option<u64>) -> String {
    value.map_or(NOT_MEASURED.to_owned(), |value| value.to_string())
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or(NOT_MEASURED.to_owned(), significant)
}

pub fn major_faults(row: &Row) -> String {
    faults(row.measures.counts.major_faults, row.kernel_counts.map(|all| all.major_faults))
}

pub fn minor_faults(row: &Row) -> String {
    faults(row.measures.counts.minor_faults, row.kernel_counts.map(|all| all.minor_faults))
}

/// If faults on the models were not counted apart, the target's total is an upper bound.
fn faults(on_models: Option<u64>, all: Option<u64>) -> String {
    match (on_models, all) {
        (None, Some(all)) => format!("≤{all}"),
        _ => number(on_models),
    }
}

pub fn time(ns: Option<u64>) -> String {
    ns.map_or(NOT_MEASURED.to_owned(), |ns| Nanos(ns).to_string())
}

/// The `HH:MM:SS` of an RFC 3339 timestamp.
pub fn time_of_day(timestamp: Option<&str>) -> &str {
    timestamp.and_then(|timestamp| timestamp.get(11..19)).unwrap_or(NOT_MEASURED)
}

pub fn mebibytes(bytes: Option<u64>) -> String {
    match bytes.map(|bytes| bytes as f64 / f64::from(1 << 20)) {
        None => NOT_MEASURED.to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(mebibytes @ ..0.1) => format!("{:.3}", mebibytes.max(0.001)),
        Some(mebibytes) => format!("{mebibytes:.1}"),
    }
}

pub fn working_set(measures: &Measures) -> String {
    bounded(measures.working_set())
}

/// The weights in use, mapped and copied.
pub fn weights_in_use(row: &Row) -> String {
    let part = |bytes: Option<u64>, method: Option<WorkingSetMethod>| {
        bytes.filter(|&bytes| bytes > 0).and(method).map(|method| method.bound)
    };
    let bounds = [
        part(row.measures.working_set_bytes, row.measures.working_set_method),
        part(row.copied_working_set_bytes, row.copied_working_set_method),
    ];
    let are_opposed = bounds.contains(&Some(Bound::Upper)) && bounds.contains(&Some(Bound::Lower));
    match row.weights_in_use {
        Some((bytes, Bound::Lower)) if are_opposed => format!("≈{}", mebibytes(Some(bytes))),
        figure => bounded(figure),
    }
}

fn bounded(figure: Option<(u64, Bound)>) -> String {
    let sign = match figure {
        Some((_, Bound::Upper)) => "≤",
        Some((_, Bound::Lower)) => "≥",
        Some((_, Bound::Exact)) | None => "",
    };
    sign.to_owned() + &mebibytes(figure.map(|(bytes, _)| bytes))
}

pub fn pattern(measures: &Measures) -> String {
    match (measures.pattern, &measures.scans) {
        // The phase loaded almost nothing, but weights were evicted during it.
        (Some(Pattern::Resident), _)
            if measures.counts.evicted_bytes > Some(NOTABLY_EVICTED_BYTES) =>
        {
            "evicted".to_owned()
        }
        (Some(Pattern::Loop), Some(scans)) => format!("loop ×{:.0}", scans.passes),
        (Some(pattern), _) => pattern.name(),
        (None, _) => NOT_MEASURED.to_owned(),
    }
}
