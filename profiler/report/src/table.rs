//! The report for a terminal.

use faultscope_analysis::{Report, Row};
use faultscope_text::{terminal::printable, units::Nanos};

use super::{
    Style, accounts, costliest, cpu,
    grid::align,
    notes,
    sections::{self, PHASE_COLUMNS, TOP_REQUESTS},
};

/// For output that goes to no terminal.
const DEFAULT_WIDTH: usize = 110;
const HISTOGRAM_BAR_CELLS: f64 = 24.0;

/// How many of `PHASE_COLUMNS` are about memory. The rest are about faults.
const MEMORY_COLUMNS: usize = 8;

pub fn render(report: &Report, style: &Style) -> String {
    let width = style.width.unwrap_or(DEFAULT_WIDTH);
    let prose = |lines: Vec<String>| {
        let wrapped =
            lines.iter().map(|line| textwrap::fill(&printable(line), width.clamp(20, 100)));
        wrapped.collect::<Vec<_>>().join("\n")
    };
    let files = notes::files(report).into_iter().map(|line| printable(&line));
    let opening: Vec<_> = files.chain([printable(&notes::setting(report))]).collect();
    let warnings = report.all_warnings().into_iter().map(|text| format!("warning: {text}"));
    let findings = report.findings.iter().map(|finding| {
        prose(vec![
            format!("{}: {}", finding.id, finding.message),
            format!("→ {}", accounts::advice(report, finding)),
        ])
    });
    let cpu_tables = cpu::tables(report, style.top_tensors).into_iter();
    let sections = [
        prose(warnings.collect()),
        opening.join("\n"),
        prose(accounts::speed(report).into_iter().collect()),
        accounts::time(report).aligned(),
        phases(report, width),
        prose(sections::key(report).filter(|_| !report.files.is_empty()).into_iter().collect()),
        sections::slowest_requests(report, TOP_REQUESTS).aligned(),
        prose(cpu::speeds(report)),
        Vec::from_iter(
            cpu_tables.map(|(caption, cells)| prose(vec![caption]) + "\n" + &cells.aligned()),
        )
        .join("\n\n"),
        sections::memory(report).aligned(),
        sections::experts(report).aligned(),
        sections::energy(report).aligned(),
        costliest::tensors(report, style.top_tensors).aligned(),
        sections::least_used_tensors(report, style.top_tensors).aligned(),
        histogram(&report.total.row),
        prose(notes::remarks(report, style.is_verbose)),
    ];
    let sections = findings.chain(sections);
    let sections: Vec<_> = sections.filter(|text| !text.is_empty()).collect();
    sections.join("\n\n") + "\n"
}

/// One table where it fits, else one for memory and one for faults.
fn phases(report: &Report, width: usize) -> String {
    if report.files.is_empty() && (report.power.is_some() || report.backend == "tegrastats") {
        return sections::phases(report, &PHASE_COLUMNS[..2]).without_empty_columns().aligned();
    }
    let whole = sections::phases(report, &PHASE_COLUMNS).aligned();
    if whole.lines().all(|line| line.chars().count() <= width) {
        return whole;
    }
    let (memory, faults) = PHASE_COLUMNS.split_at(MEMORY_COLUMNS);
    [memory, faults].map(|columns| sections::phases(report, columns).aligned()).join("\n\n")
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
