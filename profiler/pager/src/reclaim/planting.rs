//! Starts the agent inside an engine that knows nothing of it, whatever its C library.
//!
//! One running thread is borrowed by ptrace, once, to map the agent's two pages. It then clones the
//! agent and goes back to its work by itself. The agent uses no library, blocks every signal and
//! has descriptors of its own, so nothing in the engine can depend on it or disturb it.

use std::{
    io::{self, PipeReader, PipeWriter},
    mem::offset_of,
    os::fd::{AsRawFd, RawFd},
    process, slice, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use faultscope_sys::{
    injection::{self, BorrowedThread, Failure},
    proc,
    ptrace::{self, Change, Stop, Until},
    scheduling,
};
use nix::errno::Errno;

use super::agent::Agent;

/// After this long another thread is tried, since this one may never make a syscall.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_PAUSE: Duration = Duration::from_micros(500);
const AS_THREAD: libc::c_int =
    libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD | libc::CLONE_PARENT_SETTID;

/// The agent's data, which the list of advice to undo follows. The texts end with a zero.
#[repr(C)]
struct Scratch {
    request: [u64; 3],
    all_signals: u64,
    /// The borrowed thread's mask, and the agent's id, which the kernel writes.
    own_signals: u64,
    tid: u64,
    /// The highest descriptor that it may have inherited.
    descriptors: u64,
    name: [u8; 16],
    requests_path: [u8; 32],
    answers_path: [u8; 32],
}

macro_rules! assemble_agent {
    ($file:literal) => {
        std::arch::global_asm!(
            ".pushsection .rodata",
            ".balign 8",
            ".globl FAULTSCOPE_AGENT, FAULTSCOPE_AGENT_END",
            "FAULTSCOPE_AGENT:",
            include_str!($file),
            "FAULTSCOPE_AGENT_END:",
            ".popsection",
            descriptors = const offset_of!(Scratch, descriptors),
            name = const offset_of!(Scratch, name),
            requests_path = const offset_of!(Scratch, requests_path),
            answers_path = const offset_of!(Scratch, answers_path),
            undo = const size_of::<Scratch>(),
            all_signals = const offset_of!(Scratch, all_signals),
            own_signals = const offset_of!(Scratch, own_signals),
            tid = const offset_of!(Scratch, tid),
            set_mask = const libc::SYS_rt_sigprocmask,
            replace = const libc::SIG_SETMASK,
            clone = const libc::SYS_clone,
            as_thread = const AS_THREAD,
            prctl = const libc::SYS_prctl,
            set_name = const libc::PR_SET_NAME,
            close = const libc::SYS_close,
            openat = const libc::SYS_openat,
            read_only = const libc::O_RDONLY,
            write_only = const libc::O_WRONLY,
            read = const libc::SYS_read,
            write = const libc::SYS_write,
            madvise = const libc::SYS_madvise,
            random = const libc::MADV_RANDOM,
            normal = const libc::MADV_NORMAL,
            exit = const libc::SYS_exit,
        );
    };
}
#[cfg(target_arch = "x86_64")]
assemble_agent!("x86_64.s");
#[cfg(target_arch = "aarch64")]
assemble_agent!("aarch64.s");

fn agent_code() -> &'static [u8] {
    unsafe extern "C" {
        static FAULTSCOPE_AGENT: u8;
        static FAULTSCOPE_AGENT_END: u8;
    }
    let (start, end) = (&raw const FAULTSCOPE_AGENT, &raw const FAULTSCOPE_AGENT_END);
    // SAFETY: the two labels enclose read-only bytes of this program.
    unsafe { slice::from_raw_parts(start, end as usize - start as usize) }
}

/// `None` if no thread could be borrowed just now. `attempt` counts such tries.
///
/// The calling thread must end afterwards: only that detaches from a tracee that has not stopped.
pub fn plant(pid: u32, attempt: usize) -> Result<Option<Agent>> {
    let namespace = |pid| proc::path(pid, "ns/pid").read_link().ok();
    ensure!(namespace(pid) == namespace(process::id()), "the engine is in a container");
    // Stopping a thread that sleeps would cut its wait short.
    let mut threads: Vec<u32> = proc::numbers(pid, "task");
    threads.retain(|&tid| matches!(proc::state(tid), Some('R' | 'D')));
    let Some(&tid) = threads.get(attempt % threads.len().max(1)) else { return Ok(None) };
    let filters = |tid| ["Seccomp", "Seccomp_filters"].map(|key| proc::status_number(tid, key));
    ensure!(filters(tid) <= filters(process::id()), "the engine filters its own syscalls");
    match ptrace::seize_alone(tid) {
        Ok(()) => {}
        Err(_) if proc::status_number(tid, "TracerPid") != Some(0) => return Ok(None),
        Err(error) => bail!("ptrace is refused: {}", error.desc()),
    }
    let Some(stop) = stop_where_it_can_call(tid) else { return Ok(None) };
    let ((their_requests, requests), (answers, their_answers)) = (io::pipe()?, io::pipe()?);
    let started = start_agent(tid, &Scratch::new(pid, &their_requests, &their_answers));
    let pending = match &started {
        Err(Failure::Diverted(change)) if let Change::Stopped(pending) = **change => pending,
        _ => stop,
    };
    ptrace::detach(tid, pending);
    let data = match started {
        Ok(data) => data,
        Err(Failure::Diverted(_) | Failure::Error(Errno::ESRCH)) => return Ok(None),
        Err(Failure::Error(error)) => bail!("it cannot have another thread: {}", error.desc()),
        Err(Failure::Unfit(reason)) => bail!(reason),
    };
    // Our copies of the agent's ends stay open until it has opened them too.
    let mut agent = Agent::new(requests.into(), answers.into());
    ensure!(agent.advise(&[], libc::MADV_NORMAL)?, "its new thread did not answer");
    let agent_tid = proc::read_memory(pid, data + offset_of!(Scratch, tid) as u64);
    agent_tid.into_iter().for_each(|tid| scheduling::hasten(u32::from_ne_bytes(tid)));
    Ok(Some(agent))
}

fn stop_where_it_can_call(tid: u32) -> Option<Stop> {
    ptrace::interrupt(tid);
    let deadline = Instant::now() + STOP_TIMEOUT;
    while Instant::now() < deadline {
        let stop = match ptrace::poll_thread(tid) {
            Some(Change::Stopped(stop)) => stop,
            Some(Change::Ended { .. }) => return None,
            None => {
                thread::sleep(POLL_PAUSE);
                continue;
            }
        };
        match stop {
            Stop::Interrupted if injection::is_safe_between_calls(tid) => return Some(stop),
            // Only at the stop after this one has the kernel rewound a call that was interrupted.
            Stop::Syscall if !ptrace::is_syscall_entry(tid) => {
                ptrace::interrupt(tid);
                ptrace::resume(tid, stop, Until::NextSyscall);
            }
            Stop::Interrupted | Stop::Syscall if !ptrace::owes_step(tid) => {
                ptrace::resume(tid, stop, Until::NextSyscall)
            }
            _ => {
                ptrace::detach(tid, stop);
                return None;
            }
        }
    }
    None
}

/// Returns the address of its data.
fn start_agent(tid: u32, scratch: &Scratch) -> Result<u64, Failure> {
    let mut thread = BorrowedThread::of(tid)?;
    let mut map_page = |access: libc::c_int| {
        let (access, kind) = (libc::PROT_READ | access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        thread.call(libc::SYS_mmap, [0, procfs::page_size(), access as _, kind as _, u64::MAX, 0])
    };
    let (code, data) = (map_page(libc::PROT_EXEC)?, map_page(libc::PROT_WRITE)?);
    thread.write(code, &[agent_code(), &thread.way_back()].concat())?;
    thread.write(data, scratch.bytes())?;
    thread.send_to(code, [0, 0, 0, 0, 0, data]);
    Ok(data)
}

impl Scratch {
    fn new(pid: u32, requests: &PipeReader, answers: &PipeWriter) -> Self {
        let path = |fd: RawFd| zero_padded(&format!("/proc/{}/fd/{fd}", process::id()));
        Self {
            request: [0; 3],
            all_signals: u64::MAX,
            own_signals: 0,
            tid: 0,
            // Other threads may double the table before it is copied.
            descriptors: 2 * u64::from(proc::status_number(pid, "FDSize").unwrap_or(0)),
            name: zero_padded("faultscope"),
            requests_path: path(requests.as_raw_fd()),
            answers_path: path(answers.as_raw_fd()),
        }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the fields are plain bytes, with no padding between them.
        unsafe { slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

fn zero_padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}
