//! The kinds of output, and which existing files each may replace.

use regex_lite::Regex;

/// Enough of a file to tell its kind, and the whole of any budget that was generated.
pub const HEAD_BYTES: u64 = 1 << 20;

/// How each report begins. A suffix proves nothing: `config.json` and `README.md` use ours too.
const REPORT_OPENINGS: [&str; 16] = [
    // JSON: of report, diff, check, fit, sweep and sweetspot; for d3; for speedscope.
    r#"\{\s+"schema_version": \d+,\s+"(backend|ordered_by|passed|ram_needed_bytes|command|target)""#,
    r#"\{\s+"name": .*\s+"value": \d+,\s+"children": \["#,
    r#"\{\s+"\$schema": .*(\n.*){1,2}"exporter": "faultscope@"#,
    // Tables: of report, whose speed, findings and files come before its setting; of check; of diff.
    r"((The first token|The request's|Of \d+ requests|It ran at)(.+\n)+\n)?([a-z-]+: (.+\n)+\n)*(.+\n)*.* on Linux.*, (no phases|phases from )",
    r"((ok  |FAIL|warning:|finding:|→) .*\n)*(passed|failed): \d+ ",
    r"\W*((phase|tensor)\W+measure\W+A\W+B\W|No figure differs by )",
    r"## faultscope (report|check)\s",
    // CSV: of report, and of sweep.
    r"started,command,backend,",
    r"(.*,)?status,runs,.*,notes\n",
    r#"<!doctype html>\n(<.*\n){5}<link rel="icon" href="data:,">\n<title>"#,
    r#"<\?xml .*\n<testsuites .*\n *<testsuite name="faultscope""#,
    // Flamegraphs: drawn, empty and folded.
    r#"<\?xml (?s:.*)<text id="title"[^>]*>faultscope: "#,
    r"<svg .*>This run had 0 ",
    r"(.+;.+ \d+\n)+.*\z",
    // Perfetto, whose first track has our name; a manual page.
    r"\n(?s:.){0,160}\x12\nfaultscope",
    r"(\..*\n)*\.TH faultscope",
];
const SEAL: &str = "# `faultscope budget` replaces this file only while it is unedited: ";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A run cannot be recorded twice, so the trace that is replaced is kept as `NAME.old`.
    Trace,
    /// Anything computed from traces or measurements, in any format.
    Report,
    /// People edit budgets, so one is replaced only if it is as generated.
    Budget,
    /// A file in a folder that is known to be a sweep's.
    OfSweep,
}

impl Kind {
    /// Why a file that begins with `head` may not be replaced by one of this kind.
    pub fn objection_to(self, head: &[u8]) -> Option<&'static str> {
        let text = String::from_utf8_lossy(head).replace("\r\n", "\n");
        let is_report = || {
            let opens = |pattern| Regex::new(&format!(r"\A(?:{pattern})")).expect("it is valid");
            REPORT_OPENINGS.iter().any(|pattern| opens(pattern).is_match(&text))
        };
        match self {
            _ if head.is_empty() => None,
            _ if faultscope_weights::Format::sniff(head).is_some() => Some("is a model file"),
            _ if head.starts_with(faultscope_trace::MAGIC) => {
                (self != Self::Trace).then_some("is a trace")
            }
            Self::Trace => Some("is not a trace"),
            Self::Report => (!is_report()).then_some("is not one of faultscope's reports"),
            Self::Budget => {
                let is_unedited =
                    text.rsplit_once(SEAL).is_some_and(|(budget, _)| sealed(budget) == text);
                (!is_unedited).then_some("has been edited, or is not a generated budget")
            }
            Self::OfSweep => None,
        }
    }
}

/// Appends a checksum, by which a later run can tell that nobody has edited the budget.
pub fn sealed(budget: &str) -> String {
    format!("{budget}{SEAL}{:08x}\n", crc32fast::hash(budget.as_bytes()))
}
