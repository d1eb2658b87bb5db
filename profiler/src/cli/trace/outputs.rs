//! What a recording leaves: the trace, the table on stderr, and the JSON.

use std::{
    fs::File,
    io::{self, BufReader, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    advice::assess,
    analysis::Listing,
    files::{
        output::{Output, as_invoker, is_same_file, spare_inputs, write_json},
        terminal,
    },
    report::{Style, table},
    trace::Reader,
};

pub struct Outputs<'a> {
    /// `None` once it is finished.
    trace: Option<Output>,
    json: Option<&'a Path>,
}

impl<'a> Outputs<'a> {
    pub fn create(output: &Path, json: Option<&'a Path>, inputs: &[PathBuf]) -> Result<Self> {
        let trace = as_invoker(|| Output::create(output))?;
        if let Some(json) = json {
            ensure!(!is_same_file(json, output), "--json and -o name the same file; choose two");
            // Tried now, so that a long run is not made for nothing. A pipe cannot be opened twice.
            if json.metadata().map_or(true, |existing| existing.is_file() || existing.is_dir()) {
                as_invoker(|| Output::create(json).map(drop))?;
            }
        }
        spare_inputs(json.into_iter().chain([output]), inputs)?;
        Ok(Self { trace: Some(trace), json })
    }

    pub fn trace_file(&self) -> io::Result<File> {
        self.trace.as_ref().ok_or(io::ErrorKind::NotFound)?.file()
    }

    /// Puts the trace in its place while it still grows.
    #[cfg(target_os = "linux")]
    pub fn publish_trace(&mut self) -> Result<()> {
        as_invoker(|| self.trace.as_mut().map_or(Ok(()), Output::publish))
    }

    pub fn finish_trace(&mut self) -> Result<()> {
        as_invoker(|| self.trace.take().map_or(Ok(()), Output::finish))
    }

    pub fn report(&self, mut trace: File, is_quiet: bool) -> Result<()> {
        if is_quiet && self.json.is_none() {
            return Ok(());
        }
        trace.rewind()?;
        let listing = if self.json.is_some() { Listing::FULL } else { Listing::SUMMARY };
        let report = assess(&mut Reader::new(BufReader::new(trace))?, listing)?;
        if !is_quiet {
            let style = Style::of_width(terminal::width(io::stderr()));
            // The blank line parts the report from the command's output. A closed stderr costs
            // only the table.
            let _ = write!(io::stderr(), "\n{}", table::render(&report, &style));
        }
        self.json.map_or(Ok(()), |path| write_json(path, &report))
    }
}

/// `--ready FILE`.
pub struct Ready<'a>(Option<&'a Path>);

impl<'a> Ready<'a> {
    /// Removes the file of an earlier run, which a script would take for this one's.
    pub fn expect<'b>(
        path: Option<&'a Path>,
        others: impl IntoIterator<Item = &'b PathBuf>,
    ) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        spare_inputs([path], others)?;
        let is_own = path.symlink_metadata().map(|found| found.is_file() && found.len() == 0);
        ensure!(
            *is_own.as_ref().unwrap_or(&true),
            "--ready {} is there and is not an empty file; choose another",
            path.display()
        );
        as_invoker(|| {
            Output::create(path).map(drop)?;
            Ok(is_own.map_or(Ok(()), |_| std::fs::remove_file(path))?)
        })?;
        Ok(Self(Some(path)))
    }

    pub fn announce(&self) -> Result<()> {
        self.0.map_or(Ok(()), |path| as_invoker(|| Output::create(path)?.finish()))
    }
}
