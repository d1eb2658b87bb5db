//! Reads text files leniently: with a BOM, CRLF, a title line, or numbers in another locale.

pub mod number;
pub mod settings;
pub mod table;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: u64 = 16 << 20;

/// Reads a text file, or stdin for `-`, with `\n` for every line end.
pub fn text(path: &Path) -> Result<String> {
    ensure!(!path.is_dir(), "it is a folder; name a file");
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is over 16 MiB; check that it is the file you meant"
    );
    decode(&bytes)
}

/// Reads UTF-8 as it is, and UTF-16 as UTF-8 if a byte order mark (BOM) announces it. The BOM is
/// dropped. Bytes without one pass through unchanged, so they need not be text.
pub fn transcoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input)
}

/// Turns a file's bytes into text, with `\n` for every line end.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let mut utf8 = Vec::new();
    transcoded(bytes).read_to_end(&mut utf8)?;
    ensure!(
        !utf8.contains(&0),
        "it is not a text file, or is UTF-16 without a byte order mark; save it as UTF-8 text"
    );
    Ok(String::from_utf8_lossy(&utf8).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Returns "; did you mean `x`?" if one of `known` is close to `word`, and otherwise nothing.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(word, name), name));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8);
    best.map_or(String::new(), |(_, name)| format!("; did you mean `{name}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        let text = "\u{feff}é𝄞\r\n";
        for bytes in [text.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes).unwrap(), "é𝄞\n");
        }
    }

    #[test]
    fn utf16_without_a_byte_order_mark_is_refused() {
        let refusal = decode(&utf16("stall = 1s", u16::to_le_bytes)).unwrap_err().to_string();
        assert!(refusal.contains("UTF-16 without a byte order mark; save it as UTF-8"));
    }
}
