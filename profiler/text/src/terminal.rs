//! Messages on stderr, and escaping of untrusted text for the terminal.

use std::{fmt::Display, io::Write, os::fd::AsFd};

/// Escapes what could move the cursor, restyle the terminal or reorder a line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        // XML forbids U+FFFE and U+FFFF.
        if character.is_control() || reorders || matches!(character, '\u{fffe}' | '\u{ffff}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Printable, and broken only at spaces, so that an option such as `--no-repack` stays whole.
pub fn wrapped(text: &str, width: usize) -> String {
    let options =
        textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options)
}

/// Prints one line on stderr. A write error is ignored, so a closed stderr does not end the run.
pub fn say(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "faultscope: {}", printable(&message.to_string()));
}

/// The terminal's width in columns, or `None` if the stream is not a terminal.
pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_codes_stay_text() {
        assert_eq!(super::printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
