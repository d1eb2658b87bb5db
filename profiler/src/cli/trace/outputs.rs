//! The outputs of a recording: the trace, the table on stderr, and the JSON.

use std::{
    io::{self, BufReader, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use faultscope_analysis::{Listing, advice::assess};
use faultscope_host::output::{
    Kind, Output, as_invoker, is_same_file, kept_as, spare_inputs, try_out, write_json,
};
use faultscope_report::{Style, table};
use faultscope_text::terminal;
use faultscope_trace::{EventKind, Fact, Reader};

/// A command that fails before it uses a model leaves a much smaller trace than this.
const MAX_FALSE_START_BYTES: u64 = 1 << 20;

pub struct Outputs<'a> {
    pub trace: Output,
    json: Option<&'a Path>,
}

impl<'a> Outputs<'a> {
    pub fn create(output: &Path, json: Option<&'a Path>, inputs: &[PathBuf]) -> Result<Self> {
        let kept = kept_as(output);
        spare_inputs(json.into_iter().chain([output, &kept]), inputs)?;
        if let Some(json) = json {
            ensure!(!is_same_file(json, output), "--json and -o name the same file; choose two");
            try_out(json, Kind::Report)?;
        }
        let trace = Output::create(output, Kind::Trace)?;
        // A false start never replaces FILE.old, so the last real run survives any number of typos.
        if kept.exists() && is_false_start(output).unwrap_or(false) {
            trace.discard_earlier();
        }
        Ok(Self { trace, json })
    }

    pub fn report(&self, is_quiet: bool) -> Result<()> {
        if is_quiet && self.json.is_none() {
            return Ok(());
        }
        let mut trace = self.trace.file()?;
        trace.rewind()?;
        let listing = if self.json.is_some() { Listing::FULL } else { Listing::SUMMARY };
        let report = assess(&mut Reader::new(BufReader::new(trace))?, listing)?;
        if !is_quiet {
            let style = Style::of_width(terminal::width(io::stderr()));
            // The blank line separates the report from the command's output. The JSON is still
            // written if stderr is closed.
            let _ = write!(io::stderr(), "\n{}", table::render(&report, &style));
        }
        self.json.map_or(Ok(()), |path| write_json(path, &report))
    }
}

/// Whether this is the trace of a command that failed before it had used a model.
fn is_false_start(trace: &Path) -> Result<bool> {
    if trace.metadata()?.len() > MAX_FALSE_START_BYTES {
        return Ok(false);
    }
    let (mut has_failed, mut has_worked) = (false, false);
    Reader::open(trace)?.for_each_event(|event| match event.kind {
        EventKind::Fact(fact) => match *fact {
            Fact::End(end) => {
                has_failed = !end.on_request && end.signal.is_none() && end.exit_code > Some(0);
            }
            Fact::Mapped(_) | Fact::Step { .. } => has_worked = true,
            _ => {}
        },
        EventKind::Wait(_) => has_worked = true,
        _ => {}
    })?;
    Ok(has_failed && !has_worked)
}

/// The file that `--ready` creates once recording has begun.
pub struct Ready<'a>(Option<&'a Path>);

impl<'a> Ready<'a> {
    /// Removes the file left by an earlier run, which a waiting script would mistake for this
    /// one's.
    pub fn prepare<'b>(
        path: Option<&'a Path>,
        others: impl IntoIterator<Item = &'b PathBuf>,
    ) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        spare_inputs([path], others)?;
        let is_empty = path.symlink_metadata().map(|found| found.is_file() && found.len() == 0);
        ensure!(
            *is_empty.as_ref().unwrap_or(&true),
            "--ready {} exists and is not an empty file; choose another",
            path.display()
        );
        try_out(path, Kind::Report)?;
        as_invoker(|| Ok(is_empty.map_or(Ok(()), |_| std::fs::remove_file(path))?))?;
        Ok(Self(Some(path)))
    }

    pub fn announce(&self) -> Result<()> {
        self.0.map_or(Ok(()), |path| Output::create(path, Kind::Report)?.finish())
    }
}
