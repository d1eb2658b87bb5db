//! Reads lines that end in LF, CR or CRLF, in bounded memory.

use std::{
    borrow::Cow,
    io::{self, BufRead},
};

use console::strip_ansi_codes;

/// The kernel's lines fit a page. The rest of a longer line, such as a viewer's script, is dropped.
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    after_carriage_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, after_carriage_return: false }
    }

    /// Returns the next line and its number, counted from 1.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, Cow<'_, str>)>> {
        self.line.clear();
        if std::mem::take(&mut self.after_carriage_return)
            && self.input.fill_buf()?.starts_with(b"\n")
        {
            self.input.consume(1);
        }
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() && self.line.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            self.line.extend(&buffer[..length.min(MAX_LINE_BYTES - self.line.len())]);
            self.after_carriage_return = buffer.get(length) == Some(&b'\r');
            let is_whole = end.is_some() || buffer.is_empty();
            self.input.consume(length + usize::from(end.is_some()));
            if is_whole {
                break;
            }
        }
        self.number += 1;
        // Old systrace pages hold the capture in one JavaScript string.
        let line = self.line.strip_suffix(b"\\n\\").unwrap_or(&self.line);
        let text = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::from);
        // A log that went through a terminal or `grep` may be coloured.
        let text =
            if line.contains(&0x1b) { strip_ansi_codes(&text).into_owned().into() } else { text };
        Ok(Some((self.number, text)))
    }
}
