//! What one faultscope process tells the faultscope that started it.
//!
//! Each [`Status`] is a line of JSON on a pipe of its own. Stdout and stderr would not do, since
//! the traced command writes to them too. The environment names the pipe's descriptor, so that
//! even a command line that cannot be parsed is reported.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command},
    sync::OnceLock,
};

use faultscope_trace::{Route, paging::Pinning};
use serde::{Deserialize, Serialize};

const DESCRIPTOR_VARIABLE: &str = "FAULTSCOPE_STATUS_FD";

static TO_PARENT: OnceLock<File> = OnceLock::new();

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Status {
    /// The error that the process exits with.
    Failed { message: String },
    /// The pinner has accepted its request, and starts locking pages.
    Ready { warnings: Vec<String> },
    /// Something that the pager's user should know now.
    Remark { message: String },
    /// A routing decision that the pager observed, at this `CLOCK_MONOTONIC` time.
    Routed { time_ns: u64, route: Route },
    /// The pinner's result, once it has been told to stop.
    Pinned(Pinning),
    /// One pass of the calibration's scan.
    Scanned { bytes_per_second: u64 },
}

/// The statuses of one child, until it ends.
pub struct Statuses(BufReader<PipeReader>);

impl Iterator for Statuses {
    type Item = Status;

    fn next(&mut self) -> Option<Status> {
        serde_json::from_str(&(&mut self.0).lines().next()?.ok()?).ok()
    }
}

impl Statuses {
    /// Waits for the child to close the pipe, and returns the error that it reported, if any.
    pub fn failure(self) -> Option<String> {
        let failures = self.filter_map(|status| match status {
            Status::Failed { message } => Some(message),
            _ => None,
        });
        failures.last()
    }
}

/// Starts `faultscope`, which must be this same program, with a channel back to this process.
pub fn spawn(mut faultscope: Command) -> io::Result<(Child, Statuses)> {
    let (reader, writer) = io::pipe()?;
    let descriptor = writer.as_raw_fd();
    faultscope.env(DESCRIPTOR_VARIABLE, descriptor.to_string());
    // SAFETY: `fcntl` may be called between fork and exec, and `writer` outlives the spawn.
    unsafe { faultscope.pre_exec(move || set_inherited(descriptor, true)) };
    Ok((faultscope.spawn()?, Statuses(BufReader::new(reader))))
}

/// Opens the channel to the parent, if there is one, and hides it from every program that this
/// process starts. No other thread may be running.
pub fn connect() {
    let named = env::var(DESCRIPTOR_VARIABLE).ok().and_then(|number| number.parse().ok());
    if let Some(descriptor) = named.filter(|&descriptor| is_extra_pipe(descriptor)) {
        // SAFETY: the descriptor is open, and was inherited, so nothing else here owns it.
        let _ = TO_PARENT.set(unsafe { File::from_raw_fd(descriptor) });
        expose(false);
    }
}

/// Returns whether the status was sent to a parent.
pub fn send(status: &Status) -> bool {
    let (Some(mut parent), Ok(line)) = (TO_PARENT.get(), serde_json::to_string(status)) else {
        return false;
    };
    parent.write_all((line + "\n").as_bytes()).is_ok()
}

/// Runs `work`, which may exec another faultscope that then inherits the channel. No other thread
/// may be running.
pub fn keep_across_exec<T>(work: impl FnOnce() -> T) -> T {
    expose(true);
    let result = work();
    expose(false);
    result
}

fn expose(is_exposed: bool) {
    let Some(descriptor) = TO_PARENT.get().map(File::as_raw_fd) else { return };
    let _ = set_inherited(descriptor, is_exposed);
    // SAFETY: both callers require that no other thread is running.
    unsafe {
        match is_exposed {
            true => env::set_var(DESCRIPTOR_VARIABLE, descriptor.to_string()),
            false => env::remove_var(DESCRIPTOR_VARIABLE),
        }
    }
}

fn set_inherited(descriptor: RawFd, is_inherited: bool) -> io::Result<()> {
    let flags = if is_inherited { 0 } else { libc::FD_CLOEXEC };
    // SAFETY: the call takes plain numbers.
    match unsafe { libc::fcntl(descriptor, libc::F_SETFD, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A stray value of the variable must not make this process take over a file or a standard stream.
fn is_extra_pipe(descriptor: RawFd) -> bool {
    let mut stat = MaybeUninit::uninit();
    // SAFETY: `stat` is valid for writing, and is read only once the call has filled it.
    descriptor > libc::STDERR_FILENO
        && unsafe {
            libc::fstat(descriptor, stat.as_mut_ptr()) == 0
                && stat.assume_init().st_mode & libc::S_IFMT == libc::S_IFIFO
        }
}
