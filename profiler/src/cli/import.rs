//! `faultscope import`

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::{Listing, advice::assess};
use faultscope_host::{
    options::parse_watts,
    output::{Kind, Output, spare_inputs},
};
use faultscope_import::{Choice, Inode, Options, tegrastats};
use faultscope_phases::marks::{PhaseRule, Rules};
use faultscope_report::{Style, table};
use faultscope_text::{
    suffix, terminal,
    units::{Bytes, parse_duration},
};
use faultscope_trace::Reader;

/// Convert a capture from ftrace, atrace, perf, Perfetto or tegrastats to a trace, and print its
/// report
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope import capture.txt -o run.trace\n  \
                        faultscope import phone.pftrace --inode b285 --model copy.gguf\n  \
                        faultscope import tegrastats.log --onto run.trace -o powered.trace")]
pub struct Args {
    /// The capture to convert, whose format is detected from its content; `-` is stdin
    file: PathBuf,
    /// Where to write the trace
    #[arg(short, long, value_name = "TRACE", default_value = "faultscope.trace")]
    output: PathBuf,
    /// Import only the events of the file with this inode number, given as HEX or MAJOR:MINOR/HEX;
    /// repeatable [default: every file]
    #[arg(long, value_name = "HEX")]
    inode: Vec<Inode>,
    /// Import only the events of this model, and read its size and tensors; with --inode, it is a
    /// local copy of that file, paired in order; repeatable
    #[arg(long, value_name = "PATH")]
    model: Vec<PathBuf>,
    /// The page size of the captured device, such as 16K [default: from the capture]
    #[arg(long, value_name = "SIZE", value_parser = page_size)]
    page_size: Option<u64>,
    /// Treat atrace slices named SLICE as PHASE, or as steps if PHASE is `step`; a trailing *
    /// matches any text; repeatable
    #[arg(long, value_name = "PHASE=SLICE")]
    phase: Vec<PhaseRule>,
    /// Take phases only from this process's slices
    #[arg(long)]
    pid: Option<u32>,
    /// Add the power readings of a tegrastats log to a copy of this trace
    #[arg(long, value_name = "TRACE")]
    onto: Option<PathBuf>,
    /// The sampling interval of a tegrastats log [default: from its timestamps, else 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    interval: Option<Duration>,
    /// With --onto, how long before the trace the log began [default: from its timestamps]
    #[arg(long, value_name = "TIME", requires = "onto", value_parser = lead)]
    lead: Option<Duration>,
    /// With --onto, the time zone of the log's timestamps [default: the one in which the log
    /// overlaps the trace]
    #[arg(long, value_name = "±HH:MM", requires = "onto", allow_hyphen_values = true, value_parser = zone_minutes)]
    utc_offset: Option<i32>,
    /// The device's idle power, to tell the run's own energy from the rest [default: from the log's
    /// last 5 s before the trace]
    #[arg(long, value_name = "WATTS", value_parser = parse_watts)]
    idle_watts: Option<f64>,
}

fn lead(text: &str) -> Result<Duration, String> {
    if text.trim_end_matches('s') == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn zone_minutes(text: &str) -> Result<i32, &'static str> {
    let (hours, minutes) = text.split_once(':').unwrap_or((text, "0"));
    let parts = hours
        .parse::<i32>()
        .ok()
        .filter(|hours| (-14..=14).contains(hours))
        .zip(minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60));
    let (hours, minutes) = parts.ok_or("expected an offset such as +02:00 or -8")?;
    Ok(hours * 60 + i32::from(minutes) * if text.starts_with('-') { -1 } else { 1 })
}

fn page_size(text: &str) -> Result<u64, &'static str> {
    let size = text
        .parse()
        .ok()
        .map(|Bytes(size)| size)
        .filter(|&size| faultscope_import::is_page_size(size));
    size.ok_or("expected a page size such as 4096, 16K or 64K")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(args.output != Path::new("-"), "the report goes to stdout; give -o a file");
    suffix::check(Some(&args.output), suffix::TRACE);
    spare_inputs([&args.output], args.model.iter().chain([&args.file]))?;
    let options = Options {
        files: Choice::list(&args.inode, &args.model)?,
        page_size: args.page_size,
        rules: Rules { phases: args.phase, pid: args.pid },
        tegrastats: tegrastats::Options {
            onto: args.onto,
            interval: args.interval,
            lead: args.lead,
            utc_offset_minutes: args.utc_offset,
            idle_watts: args.idle_watts,
        },
    };
    let failed = || format!("cannot import {}", args.file.display());
    let input = open(&args.file).with_context(failed)?;
    let output = Output::create(&args.output, Kind::Trace)?;
    let mut trace = output.file()?;
    faultscope_import::import(input, &options, &trace).with_context(failed)?;
    trace.rewind()?;
    let report = assess(&mut Reader::new(BufReader::new(trace))?, Listing::SUMMARY)?;
    output.finish()?;
    let style = Style::of_width(terminal::width(io::stdout()));
    Ok(io::stdout().write_all(table::render(&report, &style).as_bytes())?)
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    ensure!(!path.is_dir(), "it is a folder; name the capture");
    Ok(Box::new(File::open(path)?))
}
