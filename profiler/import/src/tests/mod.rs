//! Generated captures with known answers.

mod damage;
mod files;
mod folios;
mod patterns;
mod perfetto;
mod phases;
mod text;

use std::io::Cursor;

use faultscope_analysis::{Listing, Report, advice::assess};
use faultscope_trace::Reader;

use super::{Options, import};

const PAGE: u64 = 4096;
const MIB: u64 = 1 << 20;
const ADD: &str = "mm_filemap_add_to_page_cache";
const DELETE: &str = "mm_filemap_delete_from_page_cache";

fn try_import(capture: impl AsRef<[u8]>, options: &Options) -> Result<Report, String> {
    let mut trace = Vec::new();
    import(capture.as_ref(), options, &mut trace).map_err(|error| format!("{error:#}"))?;
    Ok(assess(&mut Reader::new(Cursor::new(trace)).unwrap(), Listing::FULL).unwrap())
}

fn imported(capture: impl AsRef<[u8]>) -> Report {
    try_import(capture, &Options::default()).unwrap()
}

#[track_caller]
fn assert_refused(capture: impl AsRef<[u8]>, options: &Options, cause: &str) {
    let error = try_import(capture, options).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

fn loaded(report: &Report) -> u64 {
    report.total.row.measures.counts.loaded_bytes.unwrap()
}

fn warns_of(report: &Report, phrase: &str) -> bool {
    report.warnings.iter().any(|warning| warning.contains(phrase))
}

/// Writes lines as the kernel's `trace` file has them.
struct Text {
    lines: String,
    now_us: u64,
    /// From one line to the next.
    pace_us: u64,
    tid: u32,
    inode: u64,
}

impl Text {
    fn new() -> Self {
        Self { lines: String::new(), now_us: 7_000_000, pace_us: 2, tid: 42, inode: 0xabc }
    }

    fn event(&mut self, event: &str, body: &str) -> &mut Self {
        self.now_us += self.pace_us;
        let (tid, seconds, micros) = (self.tid, self.now_us / 1_000_000, self.now_us % 1_000_000);
        self.lines +=
            &format!("  engine-{tid} [001] ..... {seconds}.{micros:06}: {event}: {body}\n");
        self
    }

    fn pages(&mut self, event: &str, bytes: std::ops::Range<u64>) -> &mut Self {
        for offset in bytes.step_by(PAGE as usize) {
            let body = format!("dev 254:3 ino {:x} pfn=0x1f3 ofs={offset} order=0", self.inode);
            self.event(event, &body);
        }
        self
    }

    fn mark(&mut self, text: &str) -> &mut Self {
        self.event("tracing_mark_write", text)
    }

    fn wait(&mut self, micros: u64) -> &mut Self {
        self.now_us += micros;
        self
    }
}
