//! The line that shows a recording under way.

use std::{
    io::{self, Write},
    time::Instant,
};

use faultscope_text::{terminal::printable, units::Bytes};

use super::recorder::Totals;

const ERASE_LINE: &str = "\r\x1b[K";

/// Erases its line when dropped.
pub struct Progress {
    started: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn show(&self, phase: &str, totals: Totals) {
        let line = format!(
            "{:.1}s {}: {} loaded, {} evicted, {} major faults (Ctrl-C stops)",
            self.started.elapsed().as_secs_f32(),
            printable(phase),
            Bytes(totals.loaded_bytes),
            Bytes(totals.evicted_bytes),
            totals.major_faults,
        );
        // A line that wraps could not be erased.
        let width = faultscope_text::terminal::width(io::stderr()).unwrap_or(usize::MAX);
        let line: String = line.chars().take(width.saturating_sub(1)).collect();
        let _ = io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}
