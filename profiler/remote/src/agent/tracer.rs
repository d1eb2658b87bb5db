//! Starts the tracer (`faultscope trace`, `top` or `doctor`), and signals it as a terminal would.

use std::{
    env,
    ffi::OsStr,
    fs::{File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::PermissionsExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::Path,
    process::{Child, Command},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{SigHandler, Signal, kill, killpg, signal},
    unistd::Pid,
};

use crate::signals::interrupts;

/// Longer than the tracer itself waits before it kills the command.
const KILL_AFTER: Duration = Duration::from_secs(30);
/// Ample time for the tracer to forward a signal to the command.
const FORWARDING_TIME: Duration = Duration::from_millis(200);

pub struct Tracer {
    /// Also the process group of everything that it starts.
    pid: Pid,
    ended: AtomicBool,
}

/// The agent's ends of the tracer's pipes.
pub struct Pipes {
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
}

impl Tracer {
    pub fn start<'a>(
        myself: &Path,
        trace: &Path,
        mut arguments: impl Iterator<Item = &'a OsStr>,
    ) -> Result<(Arc<Self>, Child, Pipes)> {
        let ((their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr)) =
            (pipe()?, pipe()?, pipe()?);
        let mut command = Command::new(myself);
        command
            .args(arguments.next())
            .arg("--for-host")
            .arg(trace)
            .args(arguments)
            .process_group(0);
        command.stdin(their_stdin).stdout(their_stdout).stderr(their_stderr);
        // So that the command can be, or call, `faultscope`.
        if let Some(path) = env::var_os("PATH") {
            let folders = env::split_paths(&path).chain(myself.parent().map(Path::to_owned));
            command.env("PATH", env::join_paths(folders).unwrap_or(path));
        }
        with_default_interrupts(&mut command);
        let child = command.spawn().context("cannot start the tracer on the device")?;
        let tracer = Self { pid: Pid::from_raw(child.id() as i32), ended: AtomicBool::new(false) };
        Ok((Arc::new(tracer), child, Pipes { stdin, stdout, stderr }))
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }

    /// Returns the exit status.
    pub fn wait(&self, child: &mut Child) -> Result<u8> {
        let status = child.wait();
        self.ended.store(true, Ordering::Relaxed);
        let status = status?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
    }

    /// Signals the whole group as a terminal would, except the command itself. The tracer forwards
    /// the signal to it, and engines take a second Ctrl-C as an order to quit at once.
    pub fn signal(&self, signal: Signal) {
        if self.has_ended() {
            return;
        }
        let others = if signal == Signal::SIGTERM { Vec::new() } else { self.grandchildren() };
        let _ = kill(self.pid, signal);
        // If its child died first, a shell script would carry on without seeing the signal.
        if !others.is_empty() {
            thread::sleep(FORWARDING_TIME);
        }
        for process in others {
            let _ = kill(process, signal);
        }
    }

    /// The group's processes other than the tracer and its direct children.
    fn grandchildren(&self) -> Vec<Pid> {
        let tracer = self.pid.as_raw();
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        processes
            .filter_map(|process| process.stat().ok())
            .filter(|stat| stat.pgrp == tracer && stat.pid != tracer && stat.ppid != tracer)
            .map(|stat| Pid::from_raw(stat.pid))
            .collect()
    }

    /// Ends the run, and waits until the trace is finished.
    pub fn hang_up(&self) {
        self.signal(Signal::SIGHUP);
        let deadline = Instant::now() + KILL_AFTER;
        while !self.has_ended() {
            if Instant::now() > deadline {
                let _ = killpg(self.pid, Signal::SIGKILL);
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Under sudo the command runs as another user, who must be able to open /dev/stdout.
fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    let reader = File::from(OwnedFd::from(reader));
    let _ = reader.set_permissions(Permissions::from_mode(0o666));
    Ok((reader, OwnedFd::from(writer).into()))
}

/// The agent blocks these signals, and the daemon that started it may have set them to be ignored.
fn with_default_interrupts(command: &mut Command) {
    let interrupts = interrupts();
    let restore = move || {
        for interrupt in &interrupts {
            // SAFETY: no handler is installed.
            unsafe { signal(interrupt, SigHandler::SigDfl) }?;
        }
        Ok(interrupts.thread_unblock()?)
    };
    // SAFETY: both calls may be made between fork and exec.
    unsafe { command.pre_exec(restore) };
}
