//! Lenient TOML. It repairs a title line, semicolons, and an unquoted size or decimal comma.

use anyhow::{Result, anyhow};
use regex_lite::Regex;
use toml::Table;

const MULTILINE_QUOTES: [&str; 2] = ["\"\"\"", "'''"];
const SHOWN_CHARACTERS: usize = 80;

pub struct Mended {
    /// The repaired TOML. Each line keeps its number, so that errors point at the right one.
    pub text: String,
    /// A message for each line that was changed or ignored.
    pub repairs: Vec<String>,
}

/// Returns the table and the repairs. `keys` are known setting names, to tell settings from titles.
pub fn parse(text: &str, keys: &[&str]) -> Result<(Table, Vec<String>)> {
    let Mended { text, repairs } = mended(text, keys);
    let table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(0, |span| span.start);
        let index = text.bytes().take(before).filter(|&byte| byte == b'\n').count();
        let place = cite_line(index, text.lines().nth(index).unwrap_or_default());
        let problem = error.message().trim();
        anyhow!("{place}: {problem}; write it as `key = value`, or put # before a comment")
    })?;
    Ok((table, repairs))
}

pub fn mended(text: &str, keys: &[&str]) -> Mended {
    if text.parse::<Table>().is_ok() {
        return Mended { text: text.to_owned(), repairs: Vec::new() };
    }
    let unquoted_number =
        pattern(r"^([^=#]+=\s*)([0-9][0-9.,]*\s*[A-Za-zµ%]+|[0-9]+(?:,[0-9]+)+)\s*(#.*)?$");
    let boolean = pattern(r"(?i)=\s*(true|false)$");
    let (mut is_past_title, mut open_quote, mut repairs) = (false, None, Vec::new());
    let lines = text.lines().enumerate().map(|(index, whole)| {
        let mut note = |repair: &str| repairs.push(format!("{} {repair}", cite_line(index, whole)));
        let line = whole.trim().trim_end_matches(';').trim_end();
        if let Some(quote) = open_quote {
            open_quote = open_quote.filter(|_| !line.contains(quote));
            return if line.ends_with(quote) { whole.trim_end_matches([';', ' ']) } else { whole }
                .to_owned();
        }
        if line.is_empty() || line.starts_with('#') {
            return String::new();
        }
        is_past_title = is_past_title || !line.starts_with(';') && may_be_setting(line, keys);
        if !is_past_title || line.starts_with(';') {
            note("is taken for a remark, and sets nothing");
            return String::new();
        }
        let code = line.split('#').next().unwrap_or(line);
        let opens = |quote: &&str| code.contains(quote) && line.matches(quote).count() == 1;
        open_quote = MULTILINE_QUOTES.into_iter().find(opens);
        if open_quote.is_some() {
            return whole.to_owned();
        }
        let line = boolean.replace(line, |found: &regex_lite::Captures| found[0].to_lowercase());
        let line = unquoted_number.replace(&line, "$1\"$2\"").into_owned();
        if line != whole.trim() {
            note(&format!("is read as `{}`", shortened(&line)));
        }
        line
    });
    Mended { text: Vec::from_iter(lines).join("\n"), repairs }
}

/// Whether a line looks like a setting, even a malformed one, rather than a title.
fn may_be_setting(line: &str, keys: &[&str]) -> bool {
    let lower = line.to_lowercase();
    let named =
        lower.split(|letter: char| !letter.is_alphanumeric()).filter(|word| keys.contains(word));
    let has_digit = line.contains(|letter: char| letter.is_ascii_digit());
    let begins_with_key =
        lower.split_once(':').is_some_and(|(word, _)| keys.contains(&word.trim()));
    // Such as `other: five`, `other "five"` and `Other things 5 MiB`.
    let has_value = pattern(r#"^[a-z.]+(:\s*\S+$|\s+["\[])|[\s:][0-9][0-9.,]*\s*[A-Za-zµ%]{0,3}$"#);
    line.starts_with('[')
        || line.contains(['=', '<', '>', '≤', '≥', '_'])
        || begins_with_key
        || named.count() + usize::from(has_digit) > 1
        || has_value.is_match(line)
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn cite_line(index: usize, line: &str) -> String {
    format!("line {}, `{}`", index + 1, shortened(line))
}

fn shortened(line: &str) -> String {
    line.trim().chars().take(SHOWN_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miswritten_setting_is_not_dropped_as_a_title() {
        let under = |first: &str| parse(&format!("{first}\nwarmup = 1"), &["trace", "repeats"]);
        assert_eq!(under("Plan: the long one").unwrap().0["warmup"].as_integer(), Some(1));
        for first in ["trace: --cold --memory-limit 80%", "Repeats: 5", "other: 5"] {
            assert!(under(first).unwrap_err().to_string().starts_with("line 1"), "{first}");
        }
    }

    #[test]
    fn each_repair_is_reported() {
        let (_, repairs) =
            parse("My plan\n# why\n; old = 1\na = 2;\nb = 3MiB\nc = 4", &[]).unwrap();
        let expected = [
            "line 1, `My plan` is taken for a remark, and sets nothing",
            "line 3, `; old = 1` is taken for a remark, and sets nothing",
            "line 4, `a = 2;` is read as `a = 2`",
            "line 5, `b = 3MiB` is read as `b = \"3MiB\"`",
        ];
        assert_eq!(repairs, expected);
    }

    #[test]
    fn a_string_of_several_lines_is_left_as_it_is() {
        let script = "run --cache=True\n  # why\n;;\n";
        let text = format!("A title\ncommand = '''{script}''';\nn = 1 # not '''\ncold = TRUE");
        let (table, _) = parse(&text, &[]).unwrap();
        assert_eq!(
            (table["command"].as_str(), table["cold"].as_bool()),
            (Some(script), Some(true))
        );
    }
}
