//! The page's first screen: the cause, the remedy, and how much RAM would be enough.

use faultscope_analysis::{Finding, Report, advice::fit::Fit};
use faultscope_text::{terminal::printable, units::Bytes};
use faultscope_trace::masking;

use super::prose;
use crate::{accounts, escape::markup};

/// The findings after which a reader wants to know how much RAM would be enough.
const ABOUT_RAM: [&str; 9] = [
    "context-too-large",
    "killed",
    "swapping",
    "thrashing",
    "wasted-readahead",
    "weights-copied",
    "not-mapped",
    "resident-unused",
    "healthy",
];

const FILL_IN: &str = "<p>Put your own text in place of each &lt;…&gt;.</p>";

pub fn render(report: &Report, fit: Option<&Fit>) -> String {
    let Some((first, others)) = report.findings.split_first() else { return String::new() };
    let ram = fit.filter(|_| ABOUT_RAM.contains(&first.id)).map(|fit| {
        // A run that was killed never showed all that it needs.
        let bound = if fit.is_lower_bound { "More than" } else { "About" };
        format!(
            r#"<p id="ram">{bound} <strong>{}</strong> of RAM would do.</p>"#,
            Bytes(fit.ram_needed_bytes)
        )
    });
    // The page has one command, under the costliest finding that has any.
    let next = report.findings.iter().find_map(|own| Some((own.id, next_command(report, own)?)));
    let command_of = |finding: &Finding| {
        let (_, command) = next.as_ref().filter(|(id, _)| *id == finding.id)?;
        let hint = if masking::has_placeholder(command) { FILL_IN } else { "" };
        Some(format!(
            r#"<p class="command"><code id="command">{}</code><button id="copy" type="button">Copy</button></p>{hint}"#,
            markup(command)
        ))
    };
    let others = others.iter().map(|finding @ Finding { id, message, .. }| {
        format!(
            r#"<article data-id="{id}"><h3>{id}</h3><p>{}</p><p class="advice">{}</p>{}</article>"#,
            prose(message),
            prose(&accounts::advice(report, finding)),
            command_of(finding).unwrap_or_default()
        )
    });
    format!(
        r#"<article id="answer" data-id="{0}"><h3>{0}</h3><h1>{1}</h1><p class="advice">{2}</p>{3}{4}</article>{5}"#,
        first.id,
        prose(&first.message),
        prose(&accounts::advice(report, first)),
        ram.unwrap_or_default(),
        command_of(first).unwrap_or_default(),
        String::from_iter(others)
    )
}

/// A command that follows the finding's advice, if there is one.
fn next_command(report: &Report, finding: &Finding) -> Option<String> {
    let words = report.command.iter().map(String::as_str);
    // A word with a control character would not be shown as it would run.
    let quoted =
        shlex::try_join(words).ok().filter(|line| !line.is_empty() && printable(line) == *line);
    let is_for_pager =
        finding.advice.contains("--pin") || finding.advice.contains("faultscope pin");
    match report.attached_pid {
        Some(pid) => is_for_pager.then(|| format!("sudo faultscope pin --pid {pid}")),
        // An imported trace has no memory figures, and its `command` is only an app's name.
        None if report.total.row.memory.is_none() => None,
        None if is_for_pager => {
            let limit = report.memory_limit_bytes.map(|bytes| format!("--memory-limit {bytes} "));
            Some(format!(
                "sudo faultscope trace {}--pin auto -- {}",
                limit.unwrap_or_default(),
                quoted?
            ))
        }
        None => {
            // Only advice that ends in one long option can be turned into a command safely.
            let option = finding.advice.strip_suffix('.')?.rsplit_once(": --")?.1;
            let is_plain = option.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            is_plain.then_some(format!("sudo faultscope trace -- {} --{option}", quoted?))
        }
    }
}
