//! Detects a capture's format from its content, and undoes compression and text encodings.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, bail, ensure};
use faultscope_text::input::transcoded;
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::{perfetto, tegrastats};

const HEAD_BYTES: u64 = 64 << 10;
const MAX_COMPRESSION_LAYERS: usize = 3;
/// atrace prints a line or two of progress before its data.
const ATRACE_PREAMBLE_BYTES: usize = 1024;

/// The magic numbers of files that are mistaken for captures, each with advice.
const NOT_CAPTURES: [(&[u8], &str); 4] = [
    (b"PERFILE2", "it is perf's own file; import the output of `perf script --show-lost-events`"),
    (b"\x17\x08Dtracing", "it is trace-cmd's own file; import the output of `trace-cmd report`"),
    (b"FAULTSCP", "it is a faultscope trace already; read it with `faultscope report`"),
    (b"PK\x03\x04", "it is a zip archive; unpack it and import the capture inside"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ftrace,
    Perfetto,
    Tegrastats,
}

pub fn open<'a>(input: impl Read + 'a) -> Result<(Kind, impl BufRead + 'a)> {
    let mut input: Box<dyn Read + 'a> = Box::new(input);
    for _ in 0..=MAX_COMPRESSION_LAYERS {
        // Compressed data and protobuf never begin with a byte order mark, so they pass unchanged.
        input = Box::new(transcoded(input));
        let mut head = Vec::new();
        let failure = input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).err();
        if let Some(error) = &failure {
            ensure!(!head.is_empty(), "{error}; copy it again with `adb pull` or `scp`");
        }
        let rest: Box<dyn Read + 'a> = failure.map_or(input, |error| Box::new(Failed(error)));
        let from = |start: usize| Cursor::new(head[start..].to_vec()).chain(rest);
        input = if head.starts_with(b"\x1f\x8b") {
            Box::new(MultiGzDecoder::new(from(0)))
        } else if let Some(start) = deflated_atrace(&head) {
            Box::new(ZlibDecoder::new(from(start)))
        } else {
            return Ok((kind(&head)?, BufReader::with_capacity(HEAD_BYTES as usize, from(0))));
        };
    }
    bail!("it is compressed more than {MAX_COMPRESSION_LAYERS} times over; unpack it first")
}

/// Identifies the format. Text counts as ftrace unless another reader claims it, since ftrace's
/// lines can begin anywhere.
fn kind(head: &[u8]) -> Result<Kind> {
    ensure!(!head.is_empty(), "it is empty; record the capture again");
    if let Some((_, advice)) = NOT_CAPTURES.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!(*advice);
    }
    let controls = head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=25 | 28..=31)).count();
    if controls > 0 && perfetto::begins(head) {
        return Ok(Kind::Perfetto);
    }
    ensure!(
        controls <= head.len() / 50,
        "it is neither ftrace text nor a Perfetto trace; if it is UTF-16 without a byte order mark, \
         save it as UTF-8, and if it came through `adb shell`, copy it again with `adb pull`"
    );
    if tegrastats::begins(head) {
        return Ok(Kind::Tegrastats);
    }
    ensure!(
        !is_table(&String::from_utf8_lossy(head)),
        "it is a CSV table, which is not read; for power, give tegrastats' own log (`sudo \
         tegrastats --logfile FILE`), and for paging, ftrace text or a Perfetto trace"
    );
    Ok(Kind::Ftrace)
}

/// Detects CSV: consecutive lines have the same number of one separator, and none is an event.
fn is_table(head: &str) -> bool {
    const ROWS: usize = 3;
    let lines = Vec::from_iter(head.lines().filter(|line| !line.trim().is_empty()).take(20));
    let are_alike = |rows: &[&str], separator: char| {
        let count = |row: &str| row.matches(separator).count();
        count(rows[0]) > 0 && rows.iter().all(|row| count(row) == count(rows[0]))
    };
    let event_signs = ["mm_filemap", "tracer:", "tracing_mark_write", "<html", ": "];
    !event_signs.iter().any(|sign| lines.iter().skip(1).any(|line| line.contains(sign)))
        && lines.windows(ROWS).any(|rows| ",;\t".chars().any(|mark| are_alike(rows, mark)))
}

/// Finds the offset at which the zlib stream of `atrace -z` begins.
fn deflated_atrace(head: &[u8]) -> Option<usize> {
    let preamble = &head[..head.len().min(ATRACE_PREAMBLE_BYTES)];
    let label = memchr::memmem::find(preamble, b"TRACE:").map_or(0, |at| at + b"TRACE:".len());
    let start = label + head[label..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
    matches!(head[start..], [0x78, 0x01 | 0x9c | 0xda, ..]).then_some(start)
}

/// A reader that repeats an error met while looking ahead, at the point where it occurred.
struct Failed(io::Error);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0.kind(), self.0.to_string()))
    }
}

/// Whether the data was cut or damaged, as opposed to the disk failing.
pub fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | InvalidData | InvalidInput)
}
