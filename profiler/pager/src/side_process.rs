//! Runs `faultscope pin` as a separate process inside a command's memory limit. If memory runs out,
//! the kernel then kills a process that nothing depends on.

use std::{
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use faultscope_analysis::advice::pin::CHUNK_BYTES;
use faultscope_host::{
    options::PinSize,
    status::{self, Status},
};
use faultscope_sys::side_child::SideChild;
use faultscope_text::units::{Bytes, SizeOrShare};
use faultscope_trace::paging::Pinning;

use super::{News, Role};

const KILLED: &str =
    "its side process was killed, most likely to leave the engine its memory; pin less";

/// The process ends when its stdin closes, and so also when faultscope is killed.
pub struct SideProcess {
    child: SideChild,
    /// Forwards the process's updates, and returns its final status.
    listener: JoinHandle<Option<Status>>,
    asked: PinSize,
}

pub struct Task<'a> {
    pub role: Role,
    pub engine: u32,
    pub models: &'a [PathBuf],
    pub size: PinSize,
    pub trace: Option<&'a Path>,
}

#[derive(Default)]
pub struct Ending {
    /// `None` if the process exited before it was told to.
    pub pinning: Option<Pinning>,
    pub warning: Option<String>,
    pub was_killed: bool,
}

/// Why the process exited before it was told to.
struct Failure {
    cause: String,
    was_killed: bool,
}

impl SideProcess {
    /// Returns once the process has accepted the request, with its warnings.
    pub fn start(task: &Task, send: impl Fn(News) + Send + 'static) -> Result<(Self, Vec<String>)> {
        let &Task { role, engine, models, size, trace } = task;
        let role = role.to_possible_value().context("the role has no name")?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultscope").args(["pin", "--role", role.get_name()]);
        command.args(["--pid", &engine.to_string(), "--size", &size.to_string()]);
        let paths = models
            .iter()
            .map(|model| ("--model", model.as_path()))
            .chain(trace.map(|trace| ("--from", trace)));
        command.args(paths.flat_map(|(option, path)| [Path::new(option), path]));
        // Its own process group keeps Ctrl-C away from it: only the engine decides what that means.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
        let (child, mut statuses) =
            status::spawn(command).context("cannot start its side process")?;
        let child = SideChild::new(child);
        let warnings = match statuses.next() {
            Some(Status::Ready { warnings }) => warnings,
            other => bail!(Failure::of(child, other).cause),
        };
        let listener = thread::spawn(move || {
            statuses.find_map(|status| {
                match status {
                    Status::Remark { message } => send(News::Remark(message)),
                    Status::Routed { time_ns, route } => send(News::Routed { time_ns, route }),
                    last => return Some(last),
                }
                None
            })
        });
        Ok((Self { child, listener, asked: size }, warnings))
    }

    pub fn finish(self) -> Ending {
        let Self { mut child, listener, asked } = self;
        child.close_stdin();
        match listener.join().ok().flatten() {
            Some(Status::Pinned(pinning)) => {
                let _ = child.wait();
                Ending {
                    warning: shortfall(asked, &pinning),
                    pinning: Some(pinning),
                    was_killed: false,
                }
            }
            other => {
                let Failure { cause, was_killed } = Failure::of(child, other);
                let warning = Some(format!("--pin ended early: {cause}"));
                Ending { pinning: None, warning, was_killed }
            }
        }
    }
}

/// A warning, if less stayed locked than the size that was asked for.
fn shortfall(asked: PinSize, pinning: &Pinning) -> Option<String> {
    let PinSize::Given(SizeOrShare::Size(asked)) = asked else { return None };
    let kept = Bytes(pinning.locked_bytes);
    (pinning.streamed_bytes > 0 && kept.0 + CHUNK_BYTES * 2 < asked.0).then(|| {
        format!("--pin {asked}: the engine needed the memory, so only {kept} stayed locked")
    })
}

impl Failure {
    /// Waits for a process that sent `last_status` instead of the expected one.
    fn of(child: SideChild, last_status: Option<Status>) -> Self {
        let exit = child.wait();
        let was_killed = exit.as_ref().is_ok_and(|exit| exit.signal() == Some(libc::SIGKILL));
        let cause = match (last_status, exit) {
            (Some(Status::Failed { message }), _) => message,
            _ if was_killed => KILLED.to_owned(),
            (_, Ok(exit)) => format!("its side process ended with {exit}"),
            (_, Err(error)) => format!("its side process was lost: {error}"),
        };
        Self { cause, was_killed }
    }
}
