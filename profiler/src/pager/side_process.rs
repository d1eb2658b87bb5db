//! `trace --pin`: runs `faultscope pin` beside the command, inside its memory limit.

use std::{
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use crate::{
    advice::pin::CHUNK_BYTES,
    options::PinSize,
    status::{self, Status, Statuses},
    sys::side_child::SideChild,
    trace::paging::Pinning,
    units::{Bytes, SizeOrShare},
};

const KILLED: &str =
    "its side process was killed, most likely to leave the engine its memory; pin less";

/// The process ends when its stdin closes, and so also when faultscope is killed.
pub struct SideProcess {
    child: SideChild,
    statuses: Statuses,
    asked: PinSize,
}

pub struct Ending {
    /// `None` when the process ended before it was told to.
    pub pinning: Option<Pinning>,
    pub warning: Option<String>,
    pub was_killed: bool,
}

/// Why the process ended before it was told to.
struct Failure {
    cause: String,
    was_killed: bool,
}

impl SideProcess {
    /// Returns once the process has accepted the request, with its warnings.
    pub fn start(
        engine: u32,
        models: &[PathBuf],
        size: PinSize,
        trace: Option<&Path>,
    ) -> Result<(Self, Vec<String>)> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultscope").args(["pin", "--for-trace", "--pid", &engine.to_string()]);
        command.args(["--size", &size.to_string()]);
        let paths = models
            .iter()
            .map(|model| ("--model", model.as_path()))
            .chain(trace.map(|trace| ("--from", trace)));
        command.args(paths.flat_map(|(option, path)| [Path::new(option), path]));
        // In a group of its own, where Ctrl-C, which is the engine's to interpret, does not reach.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
        let (child, statuses) =
            status::spawn(command).context("--pin cannot start its side process")?;
        let mut side = Self { child: SideChild::new(child), statuses, asked: size };
        match side.statuses.next() {
            Some(Status::Ready { warnings }) => {
                Ok((side, warnings.iter().map(|warning| format!("--pin: {warning}")).collect()))
            }
            other => bail!("--pin: {}", side.failure(other).cause),
        }
    }

    pub fn finish(mut self) -> Ending {
        self.child.close_stdin();
        match self.statuses.next() {
            Some(Status::Pinned(pinning)) => {
                let warning = self.shortfall(&pinning);
                let _ = self.child.wait();
                Ending { pinning: Some(pinning), warning, was_killed: false }
            }
            other => {
                let Failure { cause, was_killed } = self.failure(other);
                let warning = Some(format!("--pin ended early: {cause}"));
                Ending { pinning: None, warning, was_killed }
            }
        }
    }

    /// A warning, if less stayed locked than the size that was asked for.
    fn shortfall(&self, pinning: &Pinning) -> Option<String> {
        let PinSize::Given(SizeOrShare::Size(asked)) = self.asked else { return None };
        let kept = Bytes(pinning.locked_bytes);
        (pinning.streamed_bytes > 0 && kept.0 + CHUNK_BYTES * 2 < asked.0).then(|| {
            format!("--pin {asked}: the engine needed the memory, so only {kept} stayed locked")
        })
    }

    /// Waits for a process that sent `last_status` in place of the one that was due.
    fn failure(self, last_status: Option<Status>) -> Failure {
        let exit = self.child.wait();
        let was_killed = exit.as_ref().is_ok_and(|exit| exit.signal() == Some(libc::SIGKILL));
        let cause = match (last_status, exit) {
            (Some(Status::Failed { message }), _) => message,
            _ if was_killed => KILLED.to_owned(),
            (_, Ok(exit)) => format!("its side process ended with {exit}"),
            (_, Err(error)) => format!("its side process was lost: {error}"),
        };
        Failure { cause, was_killed }
    }
}
