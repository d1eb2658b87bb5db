//! How byte-level vocabularies spell bytes: printable ones as themselves, the rest from U+0100 on.

use std::sync::LazyLock;

static LETTERS: LazyLock<[char; 256]> = LazyLock::new(|| {
    let mut spare = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        byte @ (33..=126 | 161..=172 | 174..) => char::from(byte),
        _ => spare.next().unwrap_or_default(),
    })
});

pub fn letter_of(byte: u8) -> char {
    LETTERS[usize::from(byte)]
}

pub fn byte_of(letter: char) -> Option<u8> {
    u8::try_from(letter).ok().or_else(|| (0..=u8::MAX).find(|&byte| letter_of(byte) == letter))
}
