//! The report for a terminal.

use faultscope_analysis::{Report, Row};
use faultscope_text::{
    terminal::{printable, wrapped},
    units::Nanos,
};

use super::{
    Style, accounts,
    bars::Bars,
    costliest, cpu,
    grid::align,
    notes,
    sections::{self, PHASE_COLUMNS, TOP_REQUESTS},
};

/// For output that goes to no terminal.
const DEFAULT_WIDTH: usize = 110;
const HISTOGRAM_BAR_CELLS: f64 = 24.0;

/// How many of the last `PHASE_COLUMNS` are about faults.
const FAULT_COLUMNS: usize = 5;

pub fn render(report: &Report, style: &Style) -> String {
    let width = style.width.unwrap_or(DEFAULT_WIDTH);
    let prose = |lines: Vec<String>| {
        let lines = lines.iter().map(|line| wrapped(line, width.clamp(20, 100)));
        lines.collect::<Vec<_>>().join("\n")
    };
    let files = notes::files(report).into_iter().map(|line| printable(&line));
    let opening: Vec<_> = files.chain([printable(&notes::setting(report))]).collect();
    let warnings = report.all_warnings().into_iter().map(|text| format!("warning: {text}"));
    let findings = report.findings.iter().enumerate().map(|(place, finding)| {
        let ram = (place == 0).then(|| accounts::ram(report)).flatten();
        let cause = format!("{}: {}", finding.id, finding.message);
        let advice = format!("→ {}", accounts::advice(report, finding));
        prose([Some(cause), ram, Some(advice)].into_iter().flatten().collect())
    });
    let cpu_tables = cpu::tables(report, style.top_tensors).into_iter();
    let sections = [
        prose(warnings.collect()),
        opening.join("\n"),
        Bars::of_time(report).cells().aligned(),
        Bars::of_memory(report).cells().aligned(),
        accounts::time(report).aligned(),
        phases(report, width),
        prose(sections::key(report).filter(|_| !report.files.is_empty()).into_iter().collect()),
        sections::slowest_requests(report, TOP_REQUESTS).aligned(),
        prose(cpu::speeds(report)),
        Vec::from_iter(
            cpu_tables.map(|(caption, cells)| prose(vec![caption]) + "\n" + &cells.aligned()),
        )
        .join("\n\n"),
        sections::experts(report).aligned(),
        sections::energy(report).aligned(),
        costliest::tensors(report, style.top_tensors).aligned(),
        sections::least_used_tensors(report, style.top_tensors).aligned(),
        histogram(&report.total.row),
        prose(notes::remarks(report, style.is_verbose)),
    ];
    let speed = prose(accounts::speed(report).into_iter().collect());
    let sections = [speed].into_iter().chain(findings).chain(sections);
    let sections: Vec<_> = sections.filter(|text| !text.is_empty()).collect();
    sections.join("\n\n") + "\n"
}

/// As few tables as fit the width.
fn phases(report: &Report, width: usize) -> String {
    if report.files.is_empty() && (report.power.is_some() || report.backend == "tegrastats") {
        return sections::phases(report, &PHASE_COLUMNS[..2]).without_empty_columns().aligned();
    }
    let table = |columns| sections::phases(report, columns).aligned();
    let fits = |text: String| text.lines().all(|line| line.chars().count() <= width);
    let (mut tables, mut rest) = (Vec::new(), &PHASE_COLUMNS[..]);
    while !rest.is_empty() {
        // Faults start a table of their own, unless all of them fit.
        let mut ends = (1..=rest.len())
            .rev()
            .filter(|&end| end == rest.len() || rest.len() - end >= FAULT_COLUMNS);
        let end =
            ends.find(|&end| fits(table(&rest[..end]))).unwrap_or(rest.len().min(FAULT_COLUMNS));
        tables.push(table(&rest[..end]));
        rest = &rest[end..];
    }
    tables.join("\n\n")
}

/// Shown only if some fault waited for storage, since a warm run's histogram is of no interest.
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
