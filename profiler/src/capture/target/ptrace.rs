//! ptrace, which follows threads, forks and execs, and lets go by itself when its thread ends.
//!
//! Signals are plain numbers here, because real-time ones must pass through too.

use std::{io, mem::MaybeUninit, ptr};

use nix::{
    sys::ptrace::{self, Options},
    unistd::Pid,
};

use super::counters;
use crate::trace::Rusage;

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const PTRACE_GET_SYSCALL_INFO: u32 = 0x420e;
const SYSCALL_INFO_ENTRY: u64 = 1;

pub enum Change {
    /// The thread is gone. For a process's last thread, this is the process's status.
    Ended {
        status: i32,
        rusage: Rusage,
    },
    Stopped(Stop),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// The SIGSTOP that a kernel program sent.
    Hold,
    Signal(i32),
    /// Job control stopped the process; it stays so until it gets SIGCONT.
    Suspended,
    /// A thread other than the first takes the process's id when it execs.
    Exec {
        former_tid: u32,
    },
    /// The thread is about to end, and still has its memory.
    Exiting,
    Syscall,
    /// A new thread's first stop, its creator's, or the end of a suspension.
    Other,
}

/// Starts following a thread without stopping it.
pub fn seize(tid: u32) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT
        | Options::PTRACE_O_TRACESYSGOOD;
    ptrace::seize(Pid::from_raw(tid as i32), options)
}

/// The next change in any followed thread, if one is waiting.
pub fn poll() -> Option<(u32, Change)> {
    let (mut status, mut usage) = (0, MaybeUninit::zeroed());
    // SAFETY: both pointers are valid for writing.
    let tid =
        unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, usage.as_mut_ptr()) };
    if tid <= 0 {
        return None;
    }
    let change = if libc::WIFSTOPPED(status) {
        Change::Stopped(classify(Pid::from_raw(tid), libc::WSTOPSIG(status), status >> 16))
    } else {
        // SAFETY: a zeroed `rusage` is valid, and so is the one that the kernel wrote.
        Change::Ended { status, rusage: counters::from_wait(unsafe { usage.assume_init_ref() }) }
    };
    Some((tid as u32, change))
}

fn classify(tid: Pid, signal: i32, event: i32) -> Stop {
    let from_kernel = || ptrace::getsiginfo(tid).is_ok_and(|info| info.si_code == libc::SI_KERNEL);
    match event {
        0 if signal == SYSCALL_STOP => Stop::Syscall,
        0 if signal == libc::SIGSTOP && from_kernel() => Stop::Hold,
        0 => Stop::Signal(signal),
        libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Stop::Suspended,
        libc::PTRACE_EVENT_EXEC => {
            Stop::Exec { former_tid: ptrace::getevent(tid).unwrap_or(tid.as_raw().into()) as u32 }
        }
        libc::PTRACE_EVENT_EXIT => Stop::Exiting,
        _ => Stop::Other,
    }
}

/// Lets a stopped thread go on as if it had not been followed.
pub fn resume(tid: u32, stop: Stop, stop_at_syscalls: bool) {
    let request = match stop {
        Stop::Suspended => libc::PTRACE_LISTEN,
        _ if stop_at_syscalls => libc::PTRACE_SYSCALL,
        _ => libc::PTRACE_CONT,
    };
    let signal = if let Stop::Signal(signal) = stop { signal as usize } else { 0 };
    // SAFETY: these requests take no pointer. They fail only if the thread was killed meanwhile.
    unsafe { libc::ptrace(request, tid, ptr::null_mut::<()>(), signal) };
}

/// The number and arguments of the call that a thread at [`Stop::Syscall`] is entering.
pub fn syscall_entered(tid: u32) -> io::Result<Option<(u64, [u64; 6])>> {
    // The operation and architecture, two pointers, then the number and the arguments.
    let mut info = [0u64; 11];
    // SAFETY: the kernel writes at most the size given.
    if unsafe {
        libc::ptrace(PTRACE_GET_SYSCALL_INFO as _, tid, size_of_val(&info), info.as_mut_ptr())
    } < 0
    {
        return Err(io::Error::last_os_error());
    }
    let [operation, _, _, number, arguments @ .., _] = info;
    Ok((operation & 0xff == SYSCALL_INFO_ENTRY).then_some((number, arguments)))
}
