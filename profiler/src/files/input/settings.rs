//! TOML, forgiving what is not in doubt: a title, semicolons, and a size or decimal comma unquoted.

use anyhow::{Result, anyhow};
use regex_lite::Regex;
use toml::Table;

const LONG_QUOTES: [&str; 2] = ["\"\"\"", "'''"];

/// A line that begins with one of `keys` and a colon is a miswritten setting, and no title.
pub fn parse(text: &str, keys: &[&str]) -> Result<Table> {
    text.parse().or_else(|_| mended(text, keys).parse()).map_err(|error: toml::de::Error| {
        let text = mended(text, keys);
        let number = error
            .span()
            .map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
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
pub fn mended(text: &str, keys: &[&str]) -> String {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let bare_figure =
        pattern(r"^([^=#]+=\s*)([0-9][0-9.,]*\s*[A-Za-zµ%]+|[0-9]+(?:,[0-9]+)+)\s*(#.*)?$");
    let truth = pattern(r"(?i)=\s*(true|false)$");
    // Such as `repeats: 5`, which must not be dropped as a title.
    let miswritten = pattern(r#"^[a-z_.]+(:\s*\S+|\s+[0-9"\[].*)$"#);
    let names_key = |line: &str| {
        line.split_once(':')
            .is_some_and(|(word, _)| keys.contains(&word.trim().to_lowercase().as_str()))
    };
    let (mut has_begun, mut open_quote) = (false, None);
    let lines = text.lines().map(|whole| {
        let line = whole.trim().trim_end_matches(';').trim_end();
        if let Some(quote) = open_quote {
            open_quote = open_quote.filter(|_| !line.contains(quote));
            return if line.ends_with(quote) { whole.trim_end_matches([';', ' ']) } else { whole }
                .to_owned();
        }
        let is_comment = line.starts_with(['#', ';']);
        let is_setting = line.starts_with('[') || line.contains('=');
        has_begun |= !is_comment && (is_setting || names_key(line) || miswritten.is_match(line));
        if !has_begun || is_comment {
            return String::new();
        }
        let code = line.split('#').next().unwrap_or(line);
        let opens = |quote: &&str| code.contains(quote) && line.matches(quote).count() == 1;
        open_quote = LONG_QUOTES.into_iter().find(opens);
        if open_quote.is_some() {
            return whole.to_owned();
        }
        let line = truth.replace(line, |found: &regex_lite::Captures| found[0].to_lowercase());
        bare_figure.replace(&line, "$1\"$2\"").into_owned()
    });
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miswritten_setting_is_not_dropped_as_a_title() {
        let under = |first: &str| parse(&format!("{first}\nwarmup = 1"), &["trace", "repeats"]);
        assert_eq!(under("Plan: the long one").unwrap()["warmup"].as_integer(), Some(1));
        for first in ["trace: --cold --memory-limit 80%", "Repeats: 5", "other: 5"] {
            assert!(under(first).unwrap_err().to_string().starts_with("line 1"), "{first}");
        }
    }

    #[test]
    fn a_string_of_several_lines_is_left_as_it_is() {
        let script = "run --cache=True\n  # why\n;;\n";
        let text = format!("A title\ncommand = '''{script}''';\nn = 1 # not '''\ncold = TRUE");
        let table = parse(&text, &[]).unwrap();
        assert_eq!(
            (table["command"].as_str(), table["cold"].as_bool()),
            (Some(script), Some(true))
        );
    }
}
