//! Forks the command, and delays its exec until the probes are in place.

use std::{
    ffi::OsString,
    fmt, fs,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::Command,
};

use faultscope_sys::{cgroup, user::Invoker};
use faultscope_trace::masking;
use nix::{
    sys::signal::SigSet,
    unistd::{ForkResult, fork},
};

use crate::announcements::socket::SOCKET_VARIABLE;

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub user: Option<&'a Invoker>,
    pub marker_socket: Option<&'a Path>,
    /// In place of the inherited stdout and stderr.
    pub outputs: Option<[OwnedFd; 2]>,
    /// The signals that were blocked before faultscope blocked its own.
    pub signal_mask: SigSet,
    /// Whether the pager, which is no ancestor of the command, must be allowed to attach to it.
    pub is_paged: bool,
    /// An addition to the environment.
    pub variable: Option<(String, String)>,
}

/// If this is dropped before `release`, the process exits without running anything.
pub struct Child {
    pub pid: u32,
    program: OsString,
    go: PipeWriter,
    exec_error: PipeReader,
}

/// The exec failed.
#[derive(Debug)]
pub struct CannotRun {
    program: OsString,
    error: io::Error,
}

impl Launch<'_> {
    /// No other thread may be running.
    pub fn fork(self) -> io::Result<Child> {
        let (go_reader, go) = io::pipe()?;
        let (exec_error, mut error_writer) = io::pipe()?;
        // SAFETY: this is the only thread, so the child finds no lock held.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                let program = self.command[0].clone();
                Ok(Child { pid: child.as_raw() as u32, program, go, exec_error })
            }
            ForkResult::Child => {
                drop(go);
                let Err(error) = self.exec_when_released(go_reader);
                let _ =
                    error_writer.write(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
                // SAFETY: this only ends the process, without running the parent's destructors.
                unsafe { libc::_exit(125) }
            }
        }
    }

    fn exec_when_released(self, mut go: PipeReader) -> io::Result<std::convert::Infallible> {
        if self.is_paged {
            // SAFETY: the call takes plain numbers. It fails where there is no Yama to ask.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
        }
        go.read_exact(&mut [0])?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove(cgroup::IN_SCOPE).env_remove(SOCKET_VARIABLE);
        command.envs(self.marker_socket.map(|path| (SOCKET_VARIABLE, path)));
        command.envs(self.variable);
        if let Some([stdout, stderr]) = self.outputs {
            command.stdout(stdout).stderr(stderr);
        }
        drop_oom_exemption();
        if let Some(user) = self.user {
            user.become_for(&mut command)?;
        }
        self.signal_mask.thread_set_mask()?;
        Err(command.exec())
    }
}

/// adbd and Magisk are nearly or wholly exempt from the OOM killer, and children inherit that. The
/// command would then get the user's apps killed first, or hang at its memory limit.
fn drop_oom_exemption() {
    const SCORE: &str = "/proc/self/oom_score_adj";
    let is_protected = || fs::read_to_string(SCORE).is_ok_and(|score| score.starts_with('-'));
    if faultscope_sys::is_android() && is_protected() {
        let _ = fs::write(SCORE, "0");
    }
}

impl Child {
    pub fn release(&mut self) -> io::Result<()> {
        self.go.write_all(&[0])
    }

    /// Waits for the exec or the end of the process. `None` unless the exec failed.
    pub fn failure(&mut self) -> Option<CannotRun> {
        let mut number = [0; 4];
        self.exec_error.read_exact(&mut number).ok()?;
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(number));
        Some(CannotRun { program: self.program.clone(), error })
    }
}

impl CannotRun {
    /// The exit codes that `env` uses.
    pub fn exit_code(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The word may be a shell's `NAME=value`, which can hold a secret.
        let shown = masking::command(&[self.program.to_string_lossy().into_owned()]).concat();
        write!(out, "cannot run {shown}: ")?;
        match self.error.kind() {
            io::ErrorKind::NotFound => out.write_str(
                "command not found; check the name, or give its path (sudo resets PATH)",
            ),
            _ => write!(out, "{}; check that it is a program that you may execute", self.error),
        }
    }
}

impl std::error::Error for CannotRun {}
