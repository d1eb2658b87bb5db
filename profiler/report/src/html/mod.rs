//! Pages that are one file and work offline. Their scripts and style are in `web/`.

mod answer;
pub mod report;

use anyhow::Result;
use faultscope_analysis::sweep::Summary;
use faultscope_analysis::sweetspot::SweetSpot;
use regex_lite::Regex;
use serde::Serialize;

use super::{escape::markup, grid::Cells};

const FRAME: &str = include_str!("../../web/page.html");
const STYLE: &str = include_str!("../../web/style.css");
/// In dependency order.
const SHARED_SCRIPTS: [&str; 4] = [
    include_str!("../../web/dom.js"),
    include_str!("../../web/format.js"),
    include_str!("../../web/chart.js"),
    include_str!("../../web/table.js"),
];

pub fn sweep(summary: &Summary) -> Result<String> {
    let body = fill(
        include_str!("../../web/sweep.html"),
        &[("command", &markup(&summary.command.join(" ")))],
    );
    page("faultscope sweep", &body, summary, &[include_str!("../../web/sweep.js")])
}

pub fn sweetspot(fit: &SweetSpot) -> Result<String> {
    let notes = list(fit.warnings.iter().map(|warning| format!("Warning: {warning}")));
    let parts = [("headline", &*markup(&super::sweetspot::headline(fit))), ("notes", &notes)];
    let body = fill(include_str!("../../web/sweetspot.html"), &parts);
    page("faultscope sweet spot", &body, fit, &[include_str!("../../web/sweetspot.js")])
}

fn page(title: &str, body: &str, data: &impl Serialize, scripts: &[&str]) -> Result<String> {
    // Escaping `<` keeps the data from closing its script element or opening a comment.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    // Inline modules cannot import each other, so they are joined without imports and exports.
    let linkage = Regex::new(r"(?m)^import [^;]*;\r?\n|^export ")?;
    let script = String::from_iter(
        SHARED_SCRIPTS.iter().chain(scripts).map(|script| linkage.replace_all(script, "")),
    );
    let parts = [
        ("title", &*markup(title)),
        ("style", STYLE),
        ("body", body),
        ("data", &data),
        ("script", &script),
    ];
    Ok(fill(FRAME, &parts))
}

/// Replaces each `{{name}}` in one pass, so that braces in the inserted text are left alone.
fn fill(template: &str, parts: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let (name, rest) = piece.split_once("}}").expect("the template's braces are paired");
        text + parts.iter().find(|(part, _)| *part == name).expect("every part is given").1 + rest
    })
}

fn list(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("<li>{}</li>", prose(&line))).collect()
}

/// Text between backticks is shown as code.
fn prose(text: &str) -> String {
    let pieces = Vec::from_iter(text.split('`'));
    if pieces.len() % 2 == 0 {
        return markup(text);
    }
    let shown = |(place, piece): (usize, &&str)| match place % 2 {
        0 => markup(piece),
        _ => format!("<code>{}</code>", markup(piece)),
    };
    pieces.iter().enumerate().map(shown).collect()
}

fn table(cells: &Cells) -> String {
    if cells.rows.is_empty() {
        return String::new();
    }
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        format!(
            "<tr>{}</tr>",
            String::from_iter(cells.map(|cell| format!("<{tag}>{}</{tag}>", markup(cell))))
        )
    };
    let headings = Vec::from_iter(cells.headings.iter().map(|heading| heading.replace('\n', " ")));
    let head = row("th", &mut headings.iter().map(|heading| heading.trim()));
    let body = String::from_iter(
        cells.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))),
    );
    format!(
        r#"<div class="scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"#
    )
}
