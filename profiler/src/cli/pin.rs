//! `faultscope pin`

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use nix::sys::signal::{SigSet, Signal};

use crate::{
    advice::load,
    analysis::Listing,
    files::terminal,
    options::PinSize,
    pager::pinner::{Pinner, Request},
    report::notes,
    status::{self, Status},
};

const EXAMPLES: &str = "Examples:
  sudo faultscope pin --pid \"$(pidof llama-server)\"
  sudo faultscope pin --pid 1234 --from ample.trace --size 2G
  sudo faultscope pin --model model.gguf --size 50%

It runs until Ctrl-C or the end of the engine. To start an engine with it, use `trace --pin auto`.";

/// Keep the most valuable weights resident beside any engine, and read the rest ahead of it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("subject").required(true).multiple(true).args(["pid", "model", "from"])))]
pub struct Args {
    /// The engine to follow, inside whose memory limit the pages count; without it, only lock
    #[arg(long)]
    pid: Option<u32>,
    /// A model file or folder; repeatable [default: those that the engine maps]
    #[arg(long, value_name = "PATH")]
    model: Vec<PathBuf>,
    /// How much to lock: a size, a share of the models, or what the engine leaves room for
    #[arg(long, value_name = "SIZE|N%|auto", default_value = "auto")]
    size: PinSize,
    /// Choose the weights, and the engine's headroom, from this trace of it
    #[arg(long, value_name = "TRACE")]
    from: Option<PathBuf>,
    /// Report to `trace --pin` on its status channel, and end with stdin
    #[arg(long, hide = true)]
    for_trace: bool,
}

static STOP: AtomicBool = AtomicBool::new(false);

pub fn run(args: &Args) -> Result<()> {
    if let Some(pid) = args.pid {
        let exists = PathBuf::from(format!("/proc/{pid}")).exists();
        ensure!(exists, "there is no process {pid}; check the number with `ps`");
    }
    let trace = args.from.as_deref().map(|path| load(path, Listing::FULL)).transpose()?;
    let request =
        Request { models: &args.model, engine: args.pid, size: args.size, trace: trace.as_ref() };
    let pinner = Pinner::prepare(&request)?;
    // The report's memory would count against the engine's limit.
    drop(trace);
    if args.for_trace {
        thread::spawn(|| {
            let _ = io::stdin().read_to_end(&mut Vec::new());
            STOP.store(true, Relaxed);
        });
        status::send(&Status::Ready { warnings: pinner.remarks.clone() });
        status::send(&Status::Pinned(pinner.run(&STOP, |_| {})?));
        return Ok(());
    }
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    endings.thread_block()?;
    thread::spawn(move || STOP.store(endings.wait().is_ok(), Relaxed));
    pinner.remarks.iter().for_each(terminal::say);
    let announce =
        |locked: &_| drop(writeln!(io::stdout(), "{}; Ctrl-C lets go", notes::pinning(locked)));
    pinner.run(&STOP, announce).map(drop)
}
