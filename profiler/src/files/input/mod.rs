//! Text files as people really save them: with a BOM, CRLF, a title, or another country's numbers.

pub mod number;
pub mod settings;
pub mod table;
mod utf16;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Result, ensure};
pub use utf16::Utf16;

const MAX_BYTES: u64 = 16 << 20;

/// With `\n` for every line end. `-` is stdin.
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

pub fn decode(bytes: &[u8]) -> Result<String> {
    let mut text = String::new();
    match Utf16::byte_order(bytes) {
        Some(order) => drop(Utf16::new(bytes, order).read_to_string(&mut text)?),
        None => text = String::from_utf8_lossy(bytes).into_owned(),
    }
    ensure!(!text.contains('\0'), "it is not a text file; save it as plain text");
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// "; did you mean `x`?", if one of `known` is close.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|it| (strsim::jaro_winkler(word, it), it));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8);
    best.map_or(String::new(), |(_, name)| format!("; did you mean `{name}`?"))
}
