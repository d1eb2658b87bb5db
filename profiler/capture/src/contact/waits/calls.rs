//! The blocking syscalls that Linux does not restart after a stop, and their timeouts.

use std::{
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileTypeExt,
    },
    time::Duration,
};

use faultscope_sys::proc;
use libc::c_long;
use nix::sys::socket::{getsockopt, sockopt};

const URING_EXTENDED_ARGUMENT: u64 = 1 << 3;
const URING_ABSOLUTE_TIMER: u64 = 1 << 5;
/// Where `io_uring_getevents_arg` points to its timeout.
const URING_TIMEOUT_OFFSET: u64 = 16;

/// Where a syscall's timeout is. The numbers are argument indices.
#[derive(Clone, Copy)]
enum Source {
    None,
    Milliseconds(usize),
    Timespec(usize),
    Uring,
    ReceivingSocket,
    SendingSocket,
}

/// The syscall, where its timeout is, and the errno that it returns on timing out, or 0.
const NEVER_RESTARTED: &[(c_long, Source, i32)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, Source::Milliseconds(3), 0),
    (libc::SYS_epoll_pwait, Source::Milliseconds(3), 0),
    (libc::SYS_epoll_pwait2, Source::Timespec(3), 0),
    (libc::SYS_rt_sigtimedwait, Source::Timespec(2), libc::EAGAIN),
    (libc::SYS_semop, Source::None, 0),
    (libc::SYS_semtimedop, Source::Timespec(3), libc::EAGAIN),
    (libc::SYS_io_getevents, Source::Timespec(4), 0),
    (libc::SYS_io_uring_enter, Source::Uring, libc::ETIME),
    (libc::SYS_read, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_readv, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_recvfrom, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_recvmsg, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_recvmmsg, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_accept, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_accept4, Source::ReceivingSocket, libc::EAGAIN),
    (libc::SYS_write, Source::SendingSocket, libc::EAGAIN),
    (libc::SYS_writev, Source::SendingSocket, libc::EAGAIN),
    (libc::SYS_sendto, Source::SendingSocket, libc::EAGAIN),
    (libc::SYS_sendmsg, Source::SendingSocket, libc::EAGAIN),
    (libc::SYS_sendmmsg, Source::SendingSocket, libc::EAGAIN),
    (libc::SYS_connect, Source::SendingSocket, libc::EINPROGRESS),
];

pub enum Timeout {
    Never,
    After { duration: Duration, result: i64 },
    Unknown,
}

fn entry_of(number: u64) -> Option<(Source, i32)> {
    let found = NEVER_RESTARTED.iter().find(|&&(listed, ..)| listed as u64 == number);
    found.map(|&(_, source, error)| (source, error))
}

pub fn is_never_restarted(number: u64) -> bool {
    entry_of(number).is_some()
}

/// Whether restarting this syscall would make it last longer.
pub fn has_timeout(tid: u32, number: u64, arguments: &[u64; 6]) -> bool {
    match entry_of(number) {
        Some((Source::ReceivingSocket | Source::SendingSocket, _))
            if !is_socket(tid, arguments[0]) =>
        {
            false
        }
        entry => {
            entry.is_some_and(|(source, _)| read_timeout(tid, source, arguments) != Some(None))
        }
    }
}

fn is_socket(tid: u32, fd: u64) -> bool {
    let file = proc::path(tid, format_args!("fd/{}", fd as i32)).metadata();
    file.is_ok_and(|file| file.file_type().is_socket())
}

/// Whether a transfer moved fewer bytes than it would have without an interruption.
pub fn was_cut_short(number: u64, arguments: &[u64; 6], result: i64) -> bool {
    let wants_all = match number as c_long {
        libc::SYS_write | libc::SYS_sendto => true,
        libc::SYS_recvfrom => arguments[3] as i32 & libc::MSG_WAITALL != 0,
        _ => false,
    };
    wants_all && (1..arguments[2] as i64).contains(&result)
}

pub fn timeout_of(tid: u32, number: u64, arguments: &[u64; 6]) -> Timeout {
    let Some((source, error)) = entry_of(number) else { return Timeout::Unknown };
    match read_timeout(tid, source, arguments) {
        Some(Some(duration)) => Timeout::After { duration, result: -i64::from(error) },
        Some(None) => Timeout::Never,
        None => Timeout::Unknown,
    }
}

/// `Some(None)` if the syscall has no timeout, and `None` if it cannot be read.
fn read_timeout(tid: u32, source: Source, arguments: &[u64; 6]) -> Option<Option<Duration>> {
    let word = |address: u64| proc::read_memory(tid, address).map(u64::from_ne_bytes);
    let timespec = |address: u64| match address {
        0 => Some(None),
        _ => Some(
            Duration::from_secs(word(address)?)
                .checked_add(Duration::from_nanos(word(address + 8)?)),
        ),
    };
    let uring_flags = arguments[3] & (URING_EXTENDED_ARGUMENT | URING_ABSOLUTE_TIMER);
    match source {
        Source::Milliseconds(index) => {
            Some(u64::try_from(arguments[index] as i32).ok().map(Duration::from_millis))
        }
        Source::Timespec(index) => timespec(arguments[index]),
        Source::Uring if uring_flags == URING_EXTENDED_ARGUMENT => {
            timespec(word(arguments[4].checked_add(URING_TIMEOUT_OFFSET)?)?)
        }
        Source::Uring | Source::None => Some(None),
        Source::ReceivingSocket | Source::SendingSocket => {
            let socket = duplicate(tid, arguments[0] as i32)?;
            let time = match source {
                Source::ReceivingSocket => getsockopt(&socket, sockopt::ReceiveTimeout),
                _ => getsockopt(&socket, sockopt::SendTimeout),
            };
            let duration =
                time.map(|time| Duration::new(time.tv_sec() as u64, time.tv_usec() as u32 * 1000));
            Some(duration.ok().filter(|duration| !duration.is_zero()))
        }
    }
}

/// Copies a descriptor of the tracee into this process. Needs Linux 5.6.
fn duplicate(tid: u32, fd: i32) -> Option<OwnedFd> {
    let pid = proc::status_number(tid, "Tgid")?;
    // SAFETY: both calls take plain numbers, and a descriptor that comes back is new.
    unsafe {
        let owned = |result: c_long| (result >= 0).then(|| OwnedFd::from_raw_fd(result as i32));
        let process = owned(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))
    }
}
