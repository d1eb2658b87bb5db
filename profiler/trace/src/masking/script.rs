//! The commands inside a `sh -c` string. What is not masked stays exactly as it was written.

use super::{Masked, Place, words::Role};

const SEPARATORS: [char; 4] = [';', '|', '&', '\n'];
const OTHER_OPERATORS: [char; 4] = ['(', ')', '<', '>'];

impl Masked {
    pub(super) fn script(&mut self, script: &str) -> String {
        if super::words::stands_for_another(script) {
            return script.to_owned();
        }
        let (mut shown, mut place, mut rest) = (String::new(), Place::START, script);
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
                place = if SEPARATORS.contains(&first) { Place::START } else { place };
                shown += written;
                continue;
            }
            let word = shlex::split(written).unwrap_or_default().concat();
            // Without its quotes a word is shorter, so masking it as a script comes to an end.
            let masked = match word == script {
                true => self.value(&word, Role::Program),
                false => self.word(&word, &mut place),
            };
            match masked == word {
                true => shown += written,
                false => shown += &format!("'{}'", masked.replace('\'', r"'\''")),
            }
        }
        shown
    }
}

/// Of the word with which `text` begins, quotes included. `None` if a quote is never closed.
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
