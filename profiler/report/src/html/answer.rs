//! The page's first screen: the speed, the cause, the RAM that is needed, and the remedy.

use faultscope_analysis::{Finding, Report};
use faultscope_text::terminal::printable;
use faultscope_trace::masking;

use super::prose;
use crate::{accounts, bars::Bars, escape::markup};

const FILL_IN: &str = "<p>Put your own text in place of each &lt;…&gt;.</p>";

pub fn render(report: &Report) -> String {
    let Some((first, others)) = report.findings.split_first() else { return String::new() };
    let paragraph = |id: &str, text: Option<String>| {
        text.map_or(String::new(), |text| format!(r#"<p id="{id}">{}</p>"#, prose(&text)))
    };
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
        r#"<article id="answer" data-id="{0}">{1}<h3>{0}</h3><h1>{2}</h1>{3}<p class="advice">{4}</p>{5}</article><div id="accounts" class="grid">{6}{7}</div>{8}"#,
        first.id,
        paragraph("speed", accounts::speed(report)),
        prose(&first.message),
        paragraph("ram", accounts::ram(report)),
        prose(&accounts::advice(report, first)),
        command_of(first).unwrap_or_default(),
        chart(&Bars::of_time(report)),
        chart(&Bars::of_memory(report)),
        String::from_iter(others)
    )
}

fn chart(chart: &Bars) -> String {
    let rows = chart.bars.iter().map(|bar| {
        let drawn = bar
            .share
            .map(|share| format!(r#"<div style="width:{:.1}%"></div>"#, 100.0 * share.min(1.0)));
        format!(
            r#"<tr><td>{}</td><td>{}</td><td>{}</td><td class="bar">{}</td></tr>"#,
            markup(&bar.name),
            bar.figure,
            bar.percent(),
            drawn.unwrap_or_default()
        )
    });
    let ([parts, figures], rows) = (chart.headings, String::from_iter(rows));
    match rows.is_empty() {
        true => rows,
        false => format!(
            r#"<table><thead><tr><th>{parts}</th><th>{figures}</th><th colspan="2"></th></tr></thead><tbody>{rows}</tbody></table>"#
        ),
    }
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
        None if is_for_pager => Some(match report.memory_limit_bytes {
            Some(bytes) => {
                format!("sudo faultscope trace --memory-limit {bytes} --pin auto -- {}", quoted?)
            }
            None => format!("faultscope pin -- {}", quoted?),
        }),
        None => {
            // Only advice that ends in one long option can be turned into a command safely.
            let option = finding.advice.strip_suffix('.')?.rsplit_once(": --")?.1;
            let is_plain = option.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            is_plain.then_some(format!("sudo faultscope trace -- {} --{option}", quoted?))
        }
    }
}
