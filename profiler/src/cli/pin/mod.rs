//! `faultscope pin`

mod command;

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use faultscope_analysis::{Listing, advice::load};
use faultscope_host::{
    options::PinSize,
    status::{self, Status},
};
use faultscope_pager::{News, Pager, Request, Role};
use faultscope_report::notes;
use faultscope_text::{terminal, units::SizeOrShare};
use nix::sys::signal::{SigSet, Signal};

const EXAMPLES: &str = "Examples:
  faultscope pin -- llama-server -m model.gguf
  sudo faultscope pin --pid \"$(pidof llama-server)\"
  sudo faultscope pin --pid 1234 --from ample.trace --size 2G
  sudo faultscope pin --model model.gguf --size 50%

Without a command, it runs until Ctrl-C or until the engine exits. With one, the exit status is the \
command's: 128+N for signal N, 126 or 127 if it cannot be run, and 125 if faultscope itself fails.";

/// Start a cold model sooner, and speed up one that does not fit in RAM: keep the most used weights,
/// and read the rest ahead of the engine
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("subject").required(true).multiple(true).args(["command", "pid", "model", "from"])))]
pub struct Args {
    /// The engine to launch under the pager, with its arguments
    #[arg(last = true, conflicts_with = "pid")]
    command: Vec<OsString>,
    /// Limit the command's memory, page cache included, to a size or a percentage of the model
    /// files' size; also evicts those files from the page cache first
    #[arg(long, value_name = "SIZE|N%", requires = "command")]
    memory_limit: Option<SizeOrShare>,
    /// Page for an engine that is already running; locked pages count against its memory limit.
    /// With neither this nor a command, weights are only locked, not read ahead
    #[arg(long)]
    pid: Option<u32>,
    /// The model file to pin, or a folder of models; repeatable [default: those that the engine
    /// maps, or that the command names]
    #[arg(long, value_name = "PATH")]
    model: Vec<PathBuf>,
    /// How much to lock: a size, a percentage of the models, or `auto` for as much as fits beside
    /// the engine's own memory
    #[arg(long, value_name = "SIZE|N%|auto", default_value = "auto")]
    size: PinSize,
    /// Use an earlier trace of the engine to choose which weights to lock, and how much memory to
    /// leave for its heap
    #[arg(long, value_name = "TRACE")]
    from: Option<PathBuf>,
    /// As `trace` or `command` it reports on the status channel, and exits when stdin closes
    #[arg(long, hide = true, value_enum, default_value = "alone")]
    role: Role,
}

static STOP: AtomicBool = AtomicBool::new(false);

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    match args.command.is_empty() {
        true => run_pager(args).map(|()| 0),
        false => Ok(command::run(args)
            .unwrap_or_else(|error| super::fail(&error, super::trace::exit_code_of(&error)))),
    }
}

fn run_pager(args: &Args) -> Result<()> {
    if let Some(pid) = args.pid {
        let exists = PathBuf::from(format!("/proc/{pid}")).exists();
        ensure!(exists, "there is no process {pid}; check the number with `ps`");
    }
    let trace = args.from.as_deref().map(|path| load(path, Listing::FULL)).transpose()?;
    let request = Request {
        models: &args.model,
        engine: args.pid,
        size: args.size,
        trace: trace.as_ref(),
        role: args.role,
    };
    let pager = Pager::prepare(&request)?;
    // The report's memory would count against the engine's limit.
    drop(trace);
    if matches!(args.role, Role::Trace | Role::Command) {
        thread::spawn(|| {
            let _ = io::stdin().read_to_end(&mut Vec::new());
            STOP.store(true, Relaxed);
        });
        status::send(&Status::Ready { warnings: pager.remarks.clone() });
        status::send(&Status::Pinned(pager.run(&STOP, &notify_parent)?));
        return Ok(());
    }
    let interrupts = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    interrupts.thread_block()?;
    thread::spawn(move || STOP.store(interrupts.wait().is_ok(), Relaxed));
    pager.remarks.iter().for_each(terminal::say);
    // An app's stdout and stdin are the line to its agent.
    let notify = |news| match news {
        News::Locked(_) if args.role == Role::App => {}
        news => notify_user(news),
    };
    pager.run(&STOP, &notify).map(drop)
}

fn notify_parent(news: News) {
    match news {
        News::Remark(message) => status::send(&Status::Remark { message }),
        News::Routed { time_ns, route } => status::send(&Status::Routed { time_ns, route }),
        News::Locked(_) => return,
    };
}

fn notify_user(news: News) {
    match news {
        News::Locked(locked) => {
            drop(writeln!(io::stdout(), "{}; Ctrl-C unpins", notes::pinning(&locked)))
        }
        News::Remark(message) => terminal::say(message),
        News::Routed { .. } => {}
    }
}
