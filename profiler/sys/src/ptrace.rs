//! ptrace, which follows clones, forks and execs, and detaches when the tracer's thread exits.
//!
//! Signals are plain numbers here, because real-time ones must pass through too.

use std::{mem::MaybeUninit, ptr};

use anyhow::anyhow;
use nix::{
    errno::Errno,
    sys::ptrace::{self, Options},
    unistd::Pid,
};

use super::proc;

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
#[cfg(target_arch = "x86_64")]
const SYSCALL_EXIT_MESSAGE: libc::c_long = 2;
/// The `si_code` of a descriptor's I/O signal.
const POLL_IN: i32 = 1;
/// The `si_code` of the signal with which a perf event reports its last hit.
const POLL_HUP: i32 = 6;

#[derive(Clone, Copy)]
pub enum Change {
    /// The thread is gone. For a process's last thread, this is the process's status.
    Ended {
        status: i32,
        rusage: libc::rusage,
    },
    Stopped(Stop),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// The SIGURG that a perf event sends on a hit, to stop the thread there.
    Hold,
    Signal(i32),
    /// A group-stop by job control, which lasts until SIGCONT.
    Suspended,
    /// A thread other than the main one takes the process's id when it execs.
    Exec {
        former_tid: u32,
    },
    /// The thread is about to end, and still has its memory.
    Exiting,
    Syscall,
    /// The stop after `interrupt`, a new thread's first stop, or the end of a group-stop.
    Interrupted,
    /// The thread has cloned or forked, and `tid` is the child.
    Made {
        tid: u32,
    },
    /// A stop with nothing to report. The tracer only has to resume the thread.
    Other,
}

/// Attaches to a thread, and to its future children, without stopping it.
pub fn seize(tid: u32) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT
        | Options::PTRACE_O_TRACESYSGOOD;
    ptrace::seize(Pid::from_raw(tid as i32), options)
}

/// Attaches to one thread without stopping it, and not to its children.
pub fn seize_alone(tid: u32) -> nix::Result<()> {
    ptrace::seize(Pid::from_raw(tid as i32), Options::PTRACE_O_TRACESYSGOOD)
}

/// Makes a running thread stop.
pub fn interrupt(tid: u32) {
    let _ = ptrace::interrupt(Pid::from_raw(tid as i32));
}

/// Why `seize` failed, and what to do about it.
pub fn refusal(pid: u32, error: Errno) -> anyhow::Error {
    match proc::status_number(pid, "TracerPid") {
        None => anyhow!("there is no process {pid}; check the number with `ps`"),
        Some(0) => anyhow!(
            "ptrace is refused for process {pid} ({}); use sudo, and in a container allow \
             CAP_SYS_PTRACE",
            error.desc()
        ),
        Some(tracer) => anyhow!(
            "process {pid} is already traced by {tracer}; detach that debugger or tracer first"
        ),
    }
}

/// A thread with a state change. One that has exited is a zombie until [`poll_thread`] reaps it.
pub struct Pending {
    pub tid: u32,
    pub has_ended: bool,
}

/// The next tracee or child with a state change, if any. The change is not collected.
pub fn peek() -> Option<Pending> {
    let (tid, code, _) = peek_among(libc::P_ALL, 0);
    let has_ended = matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED);
    (tid > 0).then_some(Pending { tid: tid as u32, has_ended })
}

/// The signal for which the thread is in a ptrace stop, if it is in one.
pub fn peek_signal(tid: u32) -> Option<i32> {
    let (_, code, status) = peek_among(libc::P_PID, tid);
    (code == libc::CLD_TRAPPED).then_some(status)
}

/// Returns `si_pid`, `si_code` and `si_status`. All are 0 if no thread has changed state.
fn peek_among(kind: libc::idtype_t, id: u32) -> (i32, i32, i32) {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: a zeroed `siginfo_t` is valid, and names no thread if the call writes nothing.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(kind, id, &mut info, flags);
        (info.si_pid(), info.si_code, info.si_status())
    }
}

pub fn poll_thread(tid: u32) -> Option<Change> {
    let (mut status, mut usage) = (0, MaybeUninit::zeroed());
    // SAFETY: both pointers are valid for writing.
    let tid = unsafe {
        libc::wait4(tid as i32, &mut status, libc::WNOHANG | libc::__WALL, usage.as_mut_ptr())
    };
    if tid <= 0 {
        return None;
    }
    let change = if libc::WIFSTOPPED(status) {
        Change::Stopped(classify(Pid::from_raw(tid), libc::WSTOPSIG(status), status >> 16))
    } else {
        super::side_child::note_end(tid as u32, status);
        // SAFETY: a zeroed `rusage` is valid, and so is the one that the kernel wrote.
        Change::Ended { status, rusage: unsafe { usage.assume_init() } }
    };
    Some(change)
}

fn classify(tid: Pid, signal: i32, event: i32) -> Stop {
    let sent_by = |code| ptrace::getsiginfo(tid).is_ok_and(|info| info.si_code == code);
    match event {
        0 if signal == SYSCALL_STOP => Stop::Syscall,
        0 if signal == libc::SIGURG && sent_by(POLL_IN) => Stop::Hold,
        0 if signal == libc::SIGURG && sent_by(POLL_HUP) => Stop::Other,
        0 if signal == libc::SIGTRAP && reports_stepped_call(tid) => Stop::Other,
        0 => Stop::Signal(signal),
        libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Stop::Suspended,
        libc::PTRACE_EVENT_STOP => Stop::Interrupted,
        libc::PTRACE_EVENT_EXEC => {
            Stop::Exec { former_tid: ptrace::getevent(tid).unwrap_or(tid.as_raw().into()) as u32 }
        }
        libc::PTRACE_EVENT_EXIT => Stop::Exiting,
        _ => ptrace::getevent(tid).map_or(Stop::Other, |child| Stop::Made { tid: child as u32 }),
    }
}

/// How far a thread runs when it is resumed.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    NextEvent,
    NextSyscall,
    /// For a thread of which [`owes_step`] is true. It then runs on to its next event.
    OwedStep,
}

/// Whether the kernel has disabled the thread's hardware breakpoints, to single-step it past one
/// that it hit. arm64 enables them again after that step, which any other way of resuming cancels.
pub fn owes_step(tid: u32) -> bool {
    owed_step(tid).is_some()
}

/// The registers of a thread that [owes a step](owes_step).
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    pub address: u64,
    pub stack_pointer: u64,
}

/// `PSTATE.SS` does not show an owed step: the CPU clears it with the stepped instruction, and may
/// take an interrupt before the step's exception. But when registers are written, the kernel keeps
/// that bit only for a thread that it is stepping. Such a thread is then stepped once more.
#[cfg(target_arch = "aarch64")]
pub fn owed_step(tid: u32) -> Option<Position> {
    const SOFTWARE_STEP: u64 = 1 << 21;
    let transfer = |request, registers: &mut libc::user_regs_struct| {
        let length = size_of_val(registers);
        let mut buffer = libc::iovec { iov_base: ptr::from_mut(registers).cast(), iov_len: length };
        // SAFETY: the kernel uses at most `length` bytes of `registers`, and may shorten `buffer`.
        let result = unsafe { libc::ptrace(request, tid, libc::NT_PRSTATUS as usize, &mut buffer) };
        // A 32-bit thread's registers are shorter, and it has no breakpoints of ours.
        (result == 0 && buffer.iov_len == length).then_some(())
    };
    let mut saved = libc::user_regs_struct { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
    transfer(libc::PTRACE_GETREGSET, &mut saved)?;
    saved.pstate |= SOFTWARE_STEP;
    transfer(libc::PTRACE_SETREGSET, &mut saved)?;
    transfer(libc::PTRACE_GETREGSET, &mut saved)?;
    let position = Position { address: saved.pc, stack_pointer: saved.sp };
    (saved.pstate & SOFTWARE_STEP != 0).then_some(position)
}

/// x86-64 passes a breakpoint by a flag in the thread's own registers, and needs no step.
#[cfg(not(target_arch = "aarch64"))]
pub fn owed_step(_tid: u32) -> Option<Position> {
    None
}

/// Whether a SIGTRAP is the kernel's report of an owed step over a syscall, as happens at the
/// second instruction of bionic's `munmap`. Delivering that signal would kill the target.
fn reports_stepped_call(tid: Pid) -> bool {
    // SAFETY: a signal with this code has a sender.
    let has_no_sender =
        |info: libc::siginfo_t| info.si_code == libc::SI_USER && unsafe { info.si_pid() } == 0;
    ptrace::getsiginfo(tid).is_ok_and(has_no_sender) && owes_step(tid.as_raw() as u32)
}

/// Resumes a tracee as if it were not traced: a signal is delivered, and a group-stop stays.
pub fn resume(tid: u32, stop: Stop, until: Until) {
    let request = match until {
        _ if stop == Stop::Suspended => libc::PTRACE_LISTEN,
        Until::NextEvent => libc::PTRACE_CONT,
        Until::NextSyscall => libc::PTRACE_SYSCALL,
        Until::OwedStep => libc::PTRACE_SINGLESTEP,
    };
    restart(request, tid, stop);
}

/// Detaches from a stopped tracee, which then runs on.
pub fn detach(tid: u32, stop: Stop) {
    restart(libc::PTRACE_DETACH, tid, stop);
}

fn restart(request: libc::c_uint, tid: u32, stop: Stop) {
    let signal = if let Stop::Signal(signal) = stop { signal as usize } else { 0 };
    // SAFETY: these requests take no pointer. They fail only if the thread was killed meanwhile.
    unsafe { libc::ptrace(request, tid, ptr::null_mut::<()>(), signal) };
}

pub enum SyscallStop {
    Entry { number: u64, arguments: [u64; 6] },
    Exit { result: i64 },
}

pub fn is_syscall_entry(tid: u32) -> bool {
    matches!(syscall_stop(tid), Some(SyscallStop::Entry { .. }))
}

/// The syscall of a thread at [`Stop::Syscall`]. It is read from the registers, because many
/// phones' kernels lack `PTRACE_GET_SYSCALL_INFO`.
pub fn syscall_stop(tid: u32) -> Option<SyscallStop> {
    let saved = ptrace::getregs(Pid::from_raw(tid as i32)).ok()?;
    // At entry the kernel presets the result to ENOSYS. From Linux 5.3 on, the event message tells
    // an entry from the exit of a call that really failed with ENOSYS.
    #[cfg(target_arch = "x86_64")]
    let is_exit_message =
        || ptrace::getevent(Pid::from_raw(tid as i32)) == Ok(SYSCALL_EXIT_MESSAGE);
    #[cfg(target_arch = "x86_64")]
    let (is_entry, number, result, arguments) = (
        saved.rax as i64 == -i64::from(libc::ENOSYS) && !is_exit_message(),
        saved.orig_rax,
        saved.rax as i64,
        [saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9],
    );
    // During the stop, x7 is 0 at entry and 1 at exit.
    #[cfg(target_arch = "aarch64")]
    let (is_entry, number, result, arguments) =
        (saved.regs[7] == 0, saved.regs[8], saved.regs[0] as i64, *saved.regs.first_chunk()?);
    Some(if is_entry {
        SyscallStop::Entry { number, arguments }
    } else {
        SyscallStop::Exit { result }
    })
}
