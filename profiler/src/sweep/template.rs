//! A command with `{axis}` in its words. No shell is involved, so a value is always one word.

use anyhow::{Result, bail};
use regex_lite::{Captures, Regex};

use super::plan::Point;
use crate::input::suggestion;

/// One token for every tokenizer that is known.
const FILLER: &str = "the";
const MAX_WORDS: usize = 30_000;

/// `{{` and `}}` are braces; `{name:words}` is a prompt of that many words.
fn placeholders() -> Regex {
    Regex::new(r"\{\{|\}\}|\{([A-Za-z_][A-Za-z0-9_-]*)(:words)?\}").expect("the pattern is valid")
}

pub fn axes_in(words: &[String]) -> Vec<String> {
    let pattern = placeholders();
    words
        .iter()
        .flat_map(|word| pattern.captures_iter(word))
        .filter_map(|it| Some(super::plan::axis_name(it.get(1)?.as_str())))
        .collect()
}

pub fn expand(words: &[String], point: &Point) -> Result<Vec<String>> {
    let (pattern, mut failure) = (placeholders(), None);
    let mut fill = |found: &Captures| {
        let Some(name) = found.get(1).map(|it| super::plan::axis_name(it.as_str())) else {
            return found[0][1..].to_owned();
        };
        let filled = match point.value(&name) {
            None => Err(format!(
                "{} names no axis; write a brace as {{{{{}",
                &found[0],
                suggestion(&name, point.0.iter().map(|(it, _)| it.as_str()))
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
