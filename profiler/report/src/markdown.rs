//! The report for a pull request or a job summary.

use faultscope_analysis::Report;

use super::{
    Style, accounts,
    bars::Bars,
    costliest, cpu,
    escape::markdown,
    notes,
    sections::{self, PHASE_COLUMNS, TOP_REQUESTS},
};

pub fn render(report: &Report, style: &Style) -> String {
    let list = |lines: Vec<String>| {
        String::from_iter(lines.iter().map(|line| format!("- {}\n", markdown(line))))
    };
    let warnings = report.all_warnings().into_iter().map(|text| format!("Warning: {text}"));
    let findings = report.findings.iter().enumerate().map(|(place, finding)| {
        let ram = (place == 0).then(|| accounts::ram(report)).flatten();
        format!(
            "**{}**: {}{}\n\n> {}\n",
            finding.id,
            markdown(&finding.message),
            ram.map_or(String::new(), |ram| format!(" {ram}")),
            markdown(&accounts::advice(report, finding))
        )
    });
    let cpu_tables = cpu::tables(report, style.top_tensors).into_iter();
    let parts = [
        "## faultscope report\n".to_owned(),
        accounts::speed(report).map_or(String::new(), |speed| markdown(&speed) + "\n"),
        Vec::from_iter(findings).join("\n"),
        list(warnings.collect()),
        list(notes::files(report).into_iter().chain([notes::setting(report)]).collect()),
        Bars::of_time(report).cells().markdown(),
        Bars::of_memory(report).cells().markdown(),
        accounts::time(report).markdown(),
        sections::phases(report, &PHASE_COLUMNS).markdown(),
        sections::key(report).map_or(String::new(), |key| key + "\n"),
        sections::slowest_requests(report, TOP_REQUESTS).markdown(),
        list(cpu::speeds(report)),
        Vec::from_iter(
            cpu_tables.map(|(caption, cells)| markdown(&caption) + "\n\n" + &cells.markdown()),
        )
        .join("\n"),
        sections::experts(report).markdown(),
        sections::energy(report).markdown(),
        costliest::tensors(report, style.top_tensors).markdown(),
        sections::least_used_tensors(report, style.top_tensors).markdown(),
        list(notes::remarks(report, style.is_verbose)),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}
