//! The report for a pull request or a job summary.

use super::{
    Style,
    escape::markdown,
    notes,
    sections::{self, PHASE_COLUMNS, TOP_REQUESTS},
};
use crate::analysis::Report;

pub fn render(report: &Report, style: &Style) -> String {
    let list = |lines: Vec<String>| {
        String::from_iter(lines.iter().map(|line| format!("- {}\n", markdown(line))))
    };
    let warnings = report.all_warnings().into_iter().map(|text| format!("Warning: {text}"));
    let findings = report.findings.iter().map(|finding| {
        format!(
            "**{}**: {}\n\n> {}\n",
            finding.id,
            markdown(&finding.message),
            markdown(&finding.advice)
        )
    });
    let parts = [
        "## faultscope report\n".to_owned(),
        list(notes::files(report).into_iter().chain([notes::setting(report)]).collect()),
        sections::phases(report, &PHASE_COLUMNS).markdown(),
        sections::slowest_requests(report, TOP_REQUESTS).markdown(),
        sections::memory(report).markdown(),
        sections::experts(report).markdown(),
        sections::energy(report).markdown(),
        sections::costliest_tensors(report, style.top_tensors).markdown(),
        sections::least_used_tensors(report, style.top_tensors).markdown(),
        list(notes::remarks(report).into_iter().chain(warnings).collect()),
        "### Findings\n".to_owned(),
    ];
    Vec::from_iter(parts.into_iter().chain(findings).filter(|part| !part.is_empty())).join("\n")
}
