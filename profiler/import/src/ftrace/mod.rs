//! ftrace's text, as the kernel, atrace, systrace, trace-cmd and `perf script` print it.
//!
//! Each line stands alone, and a line that is not understood is skipped: that covers titles,
//! progress messages, call chains and the page around a systrace capture.

mod folio;
mod line;
mod notices;

use std::io::BufRead;

use anyhow::{Context, Result};
use faultscope_phases::marks::without_prefix;
use faultscope_text::units::count;
use line::Line;

use super::{Capture, EVICTION, INSERTION, lines::Lines, source::is_damage};

/// The event names of trace markers. The kernel prints `0` for the writer's name when it hides its
/// symbols.
const MARKS: [&str; 3] = ["tracing_mark_write", "print", "0"];

pub fn read<'a>(input: impl BufRead, mut capture: Capture<'a>) -> Result<Capture<'a>> {
    let mut lines = Lines::new(input);
    let (mut unreadable, mut first_unreadable, mut is_perf) = (0, 0, false);
    loop {
        let (number, text) = match lines.next_line() {
            Ok(Some(line)) => line,
            Ok(None) => break,
            Err(error) if is_damage(&error) => break capture.cut(&error),
            Err(error) => return Err(error.into()),
        };
        let is_readable = match Line::parse(&text) {
            Some(line) => {
                is_perf |= line.has_group;
                event(&line, &mut capture).with_context(|| format!("line {number}"))?
            }
            None => {
                notices::read(&text, &mut capture);
                !text.contains("_page_cache: ")
            }
        };
        if !is_readable {
            first_unreadable = if unreadable == 0 { number } else { first_unreadable };
            unreadable += 1;
        }
    }
    if unreadable > 0 {
        capture.lose("their lines could not be read", unreadable);
        capture.warnings.push(format!(
            "{} could not be read, first line {first_unreadable}; each needs a time in seconds, \
             a device, an inode and an offset",
            count(unreadable, "page-cache line")
        ));
    }
    if is_perf && capture.lost.is_empty() && !capture.files.is_empty() {
        let caveat = "no event is known to be lost, but perf script says so only with \
                      --show-lost-events";
        capture.warnings.push(caveat.to_owned());
    }
    Ok(capture)
}

/// Adds a line's event to the capture. Returns `false` for a page-cache event that cannot be read.
fn event(line: &Line, capture: &mut Capture) -> Result<bool> {
    let is = |name: &str| line.event.eq_ignore_ascii_case(name);
    // perf stamps its records of already running processes with time 0.
    if without_prefix(line.event, "PERF_RECORD").is_none() {
        capture.saw(line.time_ns);
    }
    if is(INSERTION) || is(EVICTION) {
        let Some((inode, folio)) = folio::parse(line.body, is(EVICTION)) else { return Ok(false) };
        capture.folio(line.time_ns, line.tid(), inode, folio)?;
    } else if MARKS.into_iter().any(is) {
        // trace-cmd names the event first, and then the kernel function that wrote it.
        let text = without_prefix(line.body, "tracing_mark_write:").unwrap_or(line.body);
        capture.mark(line.time_ns, line.tid(), text)?;
    } else if is("PERF_RECORD_LOST") || is("PERF_RECORD_LOST_SAMPLES") {
        notices::perf_loss(line.body, capture);
    }
    Ok(true)
}
