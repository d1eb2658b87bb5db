//! TOML, forgiving what is not in doubt: a title, semicolons, and a size or decimal comma unquoted.

use anyhow::{Result, anyhow};
use regex_lite::Regex;
use toml::Table;

pub fn parse(text: &str) -> Result<Table> {
    text.parse().or_else(|_| mended(text).parse()).map_err(|error: toml::de::Error| {
        let text = mended(text);
        let number = error
            .span()
            .map_or(0, |span| text.bytes().take(span.start).filter(|&it| it == b'\n').count());
        let line: String =
            text.lines().nth(number).unwrap_or_default().trim().chars().take(80).collect();
        anyhow!(
            "line {}, `{line}`: {}; write it as `key = value`",
            number + 1,
            error.message().trim()
        )
    })
}

/// Line for line, so that an error keeps its number.
fn mended(text: &str) -> String {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let bare_figure =
        pattern(r"^([^=#]+=\s*)([0-9][0-9.,]*\s*[A-Za-zµ%]+|[0-9]+(?:,[0-9]+)+)\s*(#.*)?$");
    let truth = pattern(r"(?i)=\s*(true|false)$");
    // Such as `repeats: 5`, which must not be dropped as a title.
    let miswritten = pattern(r#"^[a-z_.]+(:\s*\S+|\s+[0-9"\[].*)$"#);
    let mut has_begun = false;
    let lines = text.lines().map(|line| {
        let line = line.trim().trim_end_matches(';').trim_end();
        let is_comment = line.starts_with(['#', ';']);
        has_begun |= !is_comment
            && (line.starts_with('[') || line.contains('=') || miswritten.is_match(line));
        if !has_begun || is_comment {
            return String::new();
        }
        let line = truth.replace(line, |found: &regex_lite::Captures| found[0].to_lowercase());
        bare_figure.replace(&line, "$1\"$2\"").into_owned()
    });
    Vec::from_iter(lines).join("\n")
}
