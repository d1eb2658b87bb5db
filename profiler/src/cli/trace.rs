//! `faultscope trace`

use std::{
    ffi::OsString,
    io::{self, BufReader, IsTerminal, Seek},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    analysis::analyse,
    capture::{self, CannotRun, Invoker, Request, Target, as_user},
    options::{BackendKind, Probe, Rule},
    output::{Output, cannot_write, is_same_file},
    report::{self, DEFAULT_TOP_TENSORS, Format, Style},
    terminal,
    trace::Reader,
    units::{SizeOrShare, parse_duration},
};

/// As `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "Examples:
  sudo faultscope trace -- llama-completion -m model.gguf -p Hello -n 16 -no-cnv
  sudo faultscope trace --cold --memory-limit 80% --json run.json -- ./engine model.gguf
  sudo faultscope trace --pid \"$(pidof llama-server)\" --duration 30s

The report goes to stderr. The exit status is the command's: 128+N for signal N, 126 or 127 if it \
cannot be run, and 125 if faultscope itself fails.";

/// Record a command or a running process, then print its report
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The command to run, with its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Attach to a running process and its children, and leave them running
    #[arg(long, conflicts_with_all = ["command", "memory_limit", "phase_on"])]
    pid: Option<u32>,
    /// Where to write the trace
    #[arg(short, long, value_name = "FILE", default_value = "faultscope.trace")]
    output: PathBuf,
    /// Also write the report as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Trace this file, or this folder's models, and no others; repeatable [default: found as they
    /// are opened]
    #[arg(long, value_name = "PATH")]
    model: Vec<PathBuf>,
    /// Evict the model files from the page cache first
    #[arg(long)]
    cold: bool,
    /// Limit the command's memory, page cache included, to a size or a share of the model files;
    /// also evicts them first
    #[arg(long, value_name = "SIZE|N%")]
    memory_limit: Option<SizeOrShare>,
    /// How the kernel is asked
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    backend: Backend,
    /// How the bytes that each phase uses are measured
    #[arg(long, value_enum, ignore_case = true, default_value = "total")]
    working_set: WorkingSet,
    /// Stop after this long; a launched command is then sent SIGTERM
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Count each call of this function as a step of PHASE; repeatable
    #[arg(long, value_name = "PHASE=SYMBOL[@FILE]")]
    probe: Vec<Probe>,
    /// Begin PHASE when the command prints a match; repeatable, and approximate
    #[arg(long, value_name = "PHASE=REGEX")]
    phase_on: Vec<Rule>,
    /// Show the progress line for a launched command too, among its own output
    #[arg(long)]
    progress: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// The best that works here
    Auto,
    /// Kernel programs; needs root
    Ebpf,
    /// perf events; needs no root where the kernel allows them
    Perf,
    /// Counters in /proc; works everywhere, and times no fault
    Proc,
}

impl Backend {
    fn kind(self) -> Option<BackendKind> {
        match self {
            Self::Auto => None,
            Self::Ebpf => Some(BackendKind::Ebpf),
            Self::Perf => Some(BackendKind::Perf),
            Self::Proc => Some(BackendKind::Proc),
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum WorkingSet {
    /// One figure a file and phase, from samples at the phase boundaries
    Total,
    /// Take no samples
    Off,
}

/// Gives the exit status.
pub fn run(args: Args) -> Result<u8> {
    let user = Invoker::behind_sudo();
    let mut trace = as_user(&user, || Output::create(&args.output))?;
    if let Some(json) = &args.json {
        ensure!(!is_same_file(json, &args.output), "--json and -o name the same file; choose two");
        // Tried now, so that a long run is not made for nothing. A pipe cannot be opened twice.
        if json.metadata().map_or(true, |existing| existing.is_file() || existing.is_dir()) {
            as_user(&user, || Output::create(json).map(drop))?;
        }
    }
    for output in args.json.iter().chain([&args.output]) {
        let is_model = args.model.iter().any(|model| is_same_file(model, output));
        ensure!(!is_model, "{} is a model, not an output; choose another path", output.display());
    }
    let request = Request {
        target: args.pid.map_or(Target::Command(args.command), Target::Running),
        models: args.model,
        cold: args.cold,
        memory_limit: args.memory_limit,
        backend: args.backend.kind(),
        working_set: args.working_set != WorkingSet::Off,
        duration: args.duration,
        probes: args.probe,
        output_rules: args.phase_on,
        progress: io::stderr().is_terminal() && (args.progress || args.pid.is_some()),
        user: user.clone(),
    };
    let mut file = trace.file()?;
    let recorded = capture::record(&request, trace.file()?, || as_user(&user, || trace.publish()))?;
    as_user(&user, || trace.finish())?;

    file.rewind()?;
    let report = analyse(&mut Reader::new(BufReader::new(file))?)?;
    let style = Style { width: terminal::width(io::stderr()), top_tensors: DEFAULT_TOP_TENSORS };
    // The blank line parts the report from the command's output. A closed stderr costs only the table.
    let _ = io::Write::write_all(&mut io::stderr(), b"\n");
    let _ = report::write(&report, Format::Table, &style, io::stderr());
    if let Some(json) = &args.json {
        let contents = |file: &_| report::write(&report, Format::Json, &style, file);
        as_user(&user, || Output::create(json)?.write(contents))?;
    }
    recorded.write_error.map_or(Ok(()), Err).with_context(|| cannot_write(&args.output))?;
    // A process that was only attached to is not this command's to answer for.
    Ok(recorded.outcome.exit_code.filter(|_| args.pid.is_none()).unwrap_or(0) as u8)
}

pub fn exit_code_of(error: &anyhow::Error) -> u8 {
    error.downcast_ref().map_or(OWN_FAILURE, CannotRun::exit_code)
}
