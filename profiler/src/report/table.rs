//! The report for a terminal.

use super::{
    Style,
    grid::{
        Column, align, grid, major_faults, mebibytes, minor_faults, number, pattern, time,
        working_set,
    },
    notes,
};
use crate::{
    analysis::{Report, Row, TensorRow},
    terminal::printable,
    units::Nanos,
};

/// For output that goes to no terminal.
const DEFAULT_WIDTH: usize = 110;
const HISTOGRAM_BAR_CELLS: f64 = 24.0;

const MEMORY_COLUMNS: usize = 7;
const PHASE_COLUMNS: [Column<Row>; 12] = [
    Column { heading: "\ntime", cell: |row| time(Some(row.duration_ns)) },
    Column { heading: "\ntokens", cell: |row| number(row.tokens) },
    Column { heading: "working\nset MiB", cell: |row| working_set(&row.measures) },
    Column { heading: "loaded\nMiB", cell: |row| mebibytes(row.measures.counts.loaded_bytes) },
    Column { heading: "re-read\nMiB", cell: |row| mebibytes(row.measures.counts.reloaded_bytes) },
    Column { heading: "evicted\nMiB", cell: |row| mebibytes(row.measures.counts.evicted_bytes) },
    Column { heading: "\npattern", cell: |row| pattern(&row.measures) },
    Column { heading: "major\nfaults", cell: major_faults },
    Column { heading: "minor\nfaults", cell: minor_faults },
    Column {
        heading: "major\np50",
        cell: |row| time(row.measures.major_latency_ns.map(|l| l.p50)),
    },
    Column {
        heading: "major\np99",
        cell: |row| time(row.measures.major_latency_ns.map(|l| l.p99)),
    },
    Column { heading: "\nstall", cell: |row| time(row.measures.counts.stall_ns) },
];

const TENSOR_COLUMNS: [Column<TensorRow>; 5] = [
    Column { heading: "size\nMiB", cell: |row| mebibytes(Some(row.size_bytes)) },
    Column { heading: "loaded\nMiB", cell: |row| mebibytes(row.measures.counts.loaded_bytes) },
    Column { heading: "re-read\nMiB", cell: |row| mebibytes(row.measures.counts.reloaded_bytes) },
    Column { heading: "major\nfaults", cell: |row| number(row.measures.counts.major_faults) },
    Column { heading: "\nstall", cell: |row| time(row.measures.counts.stall_ns) },
];

pub fn render(report: &Report, style: &Style) -> String {
    let width = style.width.unwrap_or(DEFAULT_WIDTH);
    let prose = |lines: Vec<String>| {
        let wrapped =
            lines.iter().map(|line| textwrap::fill(&printable(line), width.clamp(20, 100)));
        wrapped.collect::<Vec<_>>().join("\n")
    };
    let files = notes::files(report).into_iter().map(|line| printable(&line));
    let opening: Vec<_> = files.chain([printable(&notes::setting(report))]).collect();
    let remarks = notes::missing_phases(report)
        .into_iter()
        .chain(notes::missing_working_sets(report))
        .chain(notes::reconciliation(report));
    let warnings = notes::warnings(report).into_iter().map(|text| format!("warning: {text}"));
    let sections = [
        opening.join("\n"),
        phases(report, width),
        costliest_tensors(report, style.top_tensors),
        histogram(&report.total.row),
        prose(remarks.chain(warnings).collect()),
    ];
    let sections: Vec<_> = sections.into_iter().filter(|text| !text.is_empty()).collect();
    sections.join("\n\n") + "\n"
}

/// One table where it fits, else one for memory and one for faults.
fn phases(report: &Report, width: usize) -> String {
    let rows = report.phases.iter().map(|phase| (phase.name.clone(), &phase.row));
    let rows: Vec<_> = rows.chain([("total".to_owned(), &report.total.row)]).collect();
    let whole = grid("\nphase", &PHASE_COLUMNS, &rows);
    if whole.lines().all(|line| line.chars().count() <= width) {
        return whole;
    }
    let (memory, faults) = PHASE_COLUMNS.split_at(MEMORY_COLUMNS);
    [memory, faults].map(|columns| grid("\nphase", columns, &rows)).join("\n\n")
}

fn costliest_tensors(report: &Report, limit: usize) -> String {
    let cost = |row: &TensorRow| {
        let counts = &row.measures.counts;
        (counts.stall_ns.unwrap_or(0), counts.loaded_bytes.unwrap_or(0))
    };
    let mut tensors: Vec<_> =
        report.total.row.tensors.iter().filter(|row| cost(row) > (0, 0)).collect();
    tensors.sort_by_key(|row| std::cmp::Reverse(cost(row)));
    let named = tensors.into_iter().take(limit).map(|row| match &report.files[row.file].path {
        // An offset range means nothing without its file.
        path if row.dtype.is_none() && report.files.len() > 1 => {
            (format!("{} {}", path.rsplit('/').next().unwrap_or(path), row.name), row)
        }
        _ => (row.name.clone(), row),
    });
    grid("costliest\ntensors", &TENSOR_COLUMNS, &named.collect::<Vec<_>>())
}

/// Shown when some fault waited for storage; a warm run's says nothing.
fn histogram(total: &Row) -> String {
    let counts = &total.measures.counts;
    let waited = counts.major_faults.unwrap_or(0) + counts.blocked_minor_faults.unwrap_or(0) > 0;
    let Some(buckets) = total.latency_histogram.as_ref().filter(|_| waited) else {
        return String::new();
    };
    let most = buckets.iter().map(|b| b.major_faults + b.minor_faults).max().unwrap_or(1) as f64;
    let cells = |faults: u64| (faults as f64 / most * HISTOGRAM_BAR_CELLS).round() as usize;
    let rows = buckets.iter().filter(|b| b.major_faults + b.minor_faults > 0).map(|bucket| {
        let (major, minor) = (bucket.major_faults, bucket.minor_faults);
        let bar = "█".repeat(cells(major)) + &"░".repeat(cells(minor));
        vec![format!("< {}", Nanos(bucket.below_ns)), major.to_string(), minor.to_string(), bar]
    });
    align(vec!["fault latency", "█ major", "░ minor", ""], rows, 1..3)
}
