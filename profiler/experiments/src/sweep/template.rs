//! Expands `{axis}` in a command's arguments. No shell is involved, so a value is never split.

use anyhow::{Result, bail};
use faultscope_text::input::suggestion;
use regex_lite::{Captures, Regex};

use super::plan::Point;

/// A word that is one token in every known tokenizer.
const FILLER: &str = "the";
const MAX_WORDS: usize = 30_000;

/// `{name:words}` is a prompt of that many words, and `{{name}}` is `{name}`. Other braces stay.
fn placeholders() -> Regex {
    let name = "[A-Za-z_][A-Za-z0-9_-]*";
    Regex::new(&format!(r"\{{\{{{name}(?::words)?\}}\}}|\{{({name})(:words)?\}}"))
        .expect("the pattern is valid")
}

pub fn axes_in(words: &[String]) -> Vec<String> {
    let pattern = placeholders();
    words
        .iter()
        .flat_map(|word| pattern.captures_iter(word))
        .filter_map(|found| Some(super::plan::axis_name(found.get(1)?.as_str())))
        .collect()
}

pub fn expand(words: &[String], point: &Point) -> Result<Vec<String>> {
    let (pattern, mut failure) = (placeholders(), None);
    let mut fill = |found: &Captures| {
        let Some(name) = found.get(1).map(|name| super::plan::axis_name(name.as_str())) else {
            return found[0][1..found[0].len() - 1].to_owned();
        };
        let filled = match point.value(&name) {
            None => Err(format!(
                "{0} names no axis; to keep it as it is, write {{{0}}}{1}",
                &found[0],
                suggestion(&name, point.0.iter().map(|(axis, _)| axis.as_str()))
            )),
            Some(value) if found.get(2).is_none() => Ok(value.to_owned()),
            Some(value) => (value.parse().ok().filter(|&count| count <= MAX_WORDS))
                .map(|count| vec![FILLER; count].join(" "))
                .ok_or(format!(
                    "{} needs a whole number up to {MAX_WORDS}, not {value}",
                    &found[0]
                )),
        };
        filled.map_err(|error| failure = Some(error)).unwrap_or_default()
    };
    let expanded =
        words.iter().map(|word| pattern.replace_all(word, &mut fill).into_owned()).collect();
    match failure {
        Some(error) => bail!(error),
        None => Ok(expanded),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_braces_of_a_name_are_touched() {
        let point = Point(vec![("n".into(), "2".into())]);
        let words = [r#"{"a":{"n":{n}}}"#, "${{HOME}}", "{n:words}"].map(str::to_owned);
        assert_eq!(expand(&words, &point).unwrap(), [r#"{"a":{"n":2}}"#, "${HOME}", "the the"]);
        let error = expand(&["${HOME}".to_owned()], &point).unwrap_err().to_string();
        assert!(error.contains("write {{HOME}}"), "{error}");
    }
}
