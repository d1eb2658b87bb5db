//! The commands inside a `sh -c` string. What is not masked stays exactly as it was written.

use super::{Masked, State, words::Role};

const SEPARATORS: [char; 4] = [';', '|', '&', '\n'];
const OTHER_OPERATORS: [char; 4] = ['(', ')', '<', '>'];

impl Masked {
    pub(super) fn script(&mut self, script: &str) -> String {
        if super::words::is_placeholder(script) {
            return script.to_owned();
        }
        let (mut shown, mut state, mut rest) = (String::new(), State::START, script);
        while let Some(first) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("\\\n") {
                shown += "\\\n";
                rest = after;
                continue;
            }
            // A comment, a here-document and what follows an open quote are free text.
            let is_text = first == '#' || rest.starts_with("<<");
            let Some(length) = word_length(rest).filter(|_| !is_text) else {
                return format!("{shown}'{}'", self.hide(rest, Role::Prompt));
            };
            let (written, after) = rest.split_at(length.max(first.len_utf8()));
            rest = after;
            if length == 0 {
                state = if SEPARATORS.contains(&first) { State::START } else { state };
                shown += written;
                continue;
            }
            let word = shlex::split(written).unwrap_or_default().concat();
            // This terminates: unquoting shortens a word, and the whole script is not split again.
            let masked = match word == script {
                true => self.value(&word, Role::Program),
                false => self.word(&word, &mut state),
            };
            match masked == word {
                true => shown += written,
                false => shown += &format!("'{}'", masked.replace('\'', r"'\''")),
            }
        }
        shown
    }
}

/// The length of the shell word that starts `text`, quotes included. `None` for an unclosed quote.
fn word_length(text: &str) -> Option<usize> {
    let (mut characters, mut quote) = (text.char_indices(), None);
    while let Some((offset, character)) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (None | Some('"'), '\\') => _ = characters.next()?,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, _) => {
                let is_operator =
                    SEPARATORS.contains(&character) || OTHER_OPERATORS.contains(&character);
                if is_operator || character.is_whitespace() {
                    return Some(offset);
                }
            }
        }
    }
    quote.is_none().then_some(text.len())
}
