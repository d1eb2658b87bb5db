//! `faultscope import`

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    analysis::analyse,
    import::{self, Choice, Inode, Options, PhaseRule, Rules},
    output::{Output, is_same_file},
    report::{self, DEFAULT_TOP_TENSORS, Format, Style},
    terminal,
    trace::Reader,
    units::Bytes,
};

/// Turn a page-cache capture by ftrace, atrace, perf or Perfetto into a trace, and report on it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope import capture.txt -o run.trace\n  \
                        faultscope import phone.pftrace --inode b285 --model copy.gguf")]
pub struct Args {
    /// The capture, in a format that is told by its content; - is stdin
    file: PathBuf,
    /// Where to write the trace
    #[arg(short, long, value_name = "TRACE", default_value = "faultscope.trace")]
    output: PathBuf,
    /// Keep this file, given as HEX or MAJOR:MINOR/HEX (repeatable; default: every file)
    #[arg(long, value_name = "HEX")]
    inode: Vec<Inode>,
    /// Keep this file, with its size and tensors; beside --inode it is a copy of that file
    /// (repeatable; paired in order)
    #[arg(long, value_name = "PATH")]
    model: Vec<PathBuf>,
    /// The device's page size (default: from the capture)
    #[arg(long, value_name = "SIZE", value_parser = page_size)]
    page_size: Option<u64>,
    /// Take atrace slices of this name as a phase, or as steps if PHASE is `step`; a last *
    /// matches any text (repeatable)
    #[arg(long, value_name = "PHASE=SLICE")]
    phase: Vec<PhaseRule>,
    /// Take phases from this process's slices only
    #[arg(long)]
    pid: Option<u32>,
}

fn page_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse().ok().map(|Bytes(size)| size).filter(|&size| import::is_page_size(size));
    size.ok_or("expected a page size such as 4096, 16K or 64K")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(args.output != Path::new("-"), "the report goes to stdout; give -o a file");
    for input in args.model.iter().chain([&args.file]) {
        let name = input.display();
        ensure!(
            !is_same_file(input, &args.output),
            "-o names the input {name}; choose another path"
        );
    }
    let options = Options {
        files: Choice::list(&args.inode, &args.model)?,
        page_size: args.page_size,
        rules: Rules { phases: args.phase, pid: args.pid },
    };
    let failed = || format!("cannot import {}", args.file.display());
    let input = open(&args.file).with_context(failed)?;
    let output = Output::create(&args.output)?;
    let mut trace = output.file()?;
    import::import(input, &options, &trace).with_context(failed)?;
    trace.rewind()?;
    let report = analyse(&mut Reader::new(BufReader::new(trace))?)?;
    output.finish()?;
    let style = Style { width: terminal::width(io::stdout()), top_tensors: DEFAULT_TOP_TENSORS };
    Ok(report::write(&report, Format::Table, &style, io::stdout().lock())?)
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    ensure!(!path.is_dir(), "it is a folder; name the capture");
    Ok(Box::new(File::open(path)?))
}
