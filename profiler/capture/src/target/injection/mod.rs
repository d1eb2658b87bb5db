//! Makes a stopped tracee call `madvise(MADV_DONTNEED)`, which no process can do for another.
//!
//! The syscall runs from a stub in the unused end of the vDSO, which static programs have too. The
//! stub then restores the registers and jumps back, so the thread survives even if faultscope is
//! killed meanwhile.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use faultscope_sys::{
    proc,
    ptrace::{self, Change, Stop, Until},
};
use libc::user_regs_struct as Registers;
use nix::{errno::Errno, sys::ptrace as requests, unistd::Pid};
use procfs::process::MMapPath;

const STUB_WORDS: usize = 12;
/// Emptying a mapping of many gigabytes takes a fraction of this.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Outcome {
    /// The thread is still stopped, and will resume as if nothing had happened.
    Done,
    /// The pages were not all dropped, for this reason. The thread will resume normally.
    Failed(String),
    /// Another stop or an exit came first, and must be handled like any other change.
    Diverted(Change),
}

/// The thread must be at a stop on its way back to user space. Also returns how many of the mappings
/// were emptied.
pub fn drop_pages(tid: u32, mappings: &[Range<u64>]) -> (usize, Outcome) {
    let mut emptied = 0;
    let outcome = run(tid, mappings, &mut emptied).unwrap_or_else(|error| match error {
        Errno::EINVAL => Outcome::Failed("it is locked in memory".to_owned()),
        other => Outcome::Failed(other.desc().to_owned()),
    });
    (emptied, outcome)
}

/// Whether a thread that was stopped anywhere can make a call and lose nothing by it.
pub fn is_safe_between_calls(tid: u32) -> bool {
    machine::keeps_every_register(tid)
}

fn run(tid: u32, mappings: &[Range<u64>], emptied: &mut usize) -> nix::Result<Outcome> {
    let thread = Pid::from_raw(tid as i32);
    let maps = proc::memory_maps(tid).unwrap_or_default();
    let Some(vdso) = maps.iter().find(|map| map.pathname == MMapPath::Vdso) else {
        return Ok(Outcome::Failed("the process has no vDSO".to_owned()));
    };
    let stub = Patch { thread, address: vdso.address.1 - 8 * STUB_WORDS as u64 };
    let found = requests::getregs(thread)?;
    let resumed = machine::resumed(found);
    let original = stub.read()?;
    stub.write(&machine::stub(&resumed))?;
    let (mut restored, mut outcome) = (found, Ok(Outcome::Done));
    for addresses in mappings {
        requests::setregs(thread, machine::calling(resumed, stub.address, addresses))?;
        match step_over_call(tid) {
            // The stub is left to bring the thread back by itself.
            None => return Ok(Outcome::Failed("the call did not return".to_owned())),
            Some(Change::Stopped(Stop::Syscall)) => restored = resumed,
            Some(other) => {
                outcome = Ok(Outcome::Diverted(other));
                break;
            }
        }
        match machine::result(&requests::getregs(thread)?) {
            0 => *emptied += 1,
            error => {
                outcome = Err(Errno::from_raw(error.wrapping_neg() as i32));
                break;
            }
        }
    }
    // These requests fail only for a thread that has ended.
    let _ = requests::setregs(thread, restored).and_then(|()| stub.write(&original));
    outcome
}

/// Returns the stop at the call's exit, or whatever came in its place.
fn step_over_call(tid: u32) -> Option<Change> {
    let step = || {
        ptrace::resume(tid, Stop::Syscall, Until::NextSyscall);
        let deadline = Instant::now() + CALL_TIMEOUT;
        while Instant::now() < deadline {
            match ptrace::poll_thread(tid) {
                // An earlier `PTRACE_INTERRUPT` was still pending.
                Some(Change::Stopped(Stop::Interrupted)) => {
                    ptrace::resume(tid, Stop::Syscall, Until::NextSyscall)
                }
                Some(change) => return Some(change),
                None => std::thread::sleep(Duration::from_micros(20)),
            }
        }
        None
    };
    match step()? {
        Change::Stopped(Stop::Syscall) => step(),
        other => Some(other),
    }
}

struct Patch {
    thread: Pid,
    address: u64,
}

impl Patch {
    fn word(&self, index: usize) -> requests::AddressType {
        (self.address + 8 * index as u64) as requests::AddressType
    }

    fn read(&self) -> nix::Result<Vec<u8>> {
        let words = (0..STUB_WORDS).map(|index| requests::read(self.thread, self.word(index)));
        Ok(words.map(|word| word.map(i64::to_ne_bytes)).collect::<nix::Result<Vec<_>>>()?.concat())
    }

    fn write(&self, bytes: &[u8]) -> nix::Result<()> {
        bytes.as_chunks().0.iter().enumerate().try_for_each(|(index, word)| {
            requests::write(self.thread, self.word(index), i64::from_ne_bytes(*word))
        })
    }
}
