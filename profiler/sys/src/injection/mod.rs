//! Makes a stopped tracee perform syscalls that no process can make for another.
//!
//! A syscall runs from a stub in the unused end of the vDSO, which static programs have too. The
//! stub then restores the registers and jumps back, so the thread survives even if faultscope is
//! killed meanwhile.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;

use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::{errno::Errno, sys::ptrace as requests, unistd::Pid};
use procfs::process::MMapPath;

use crate::{
    proc,
    ptrace::{self, Change, Stop, Until},
};

const STUB_WORDS: usize = 14;
/// Emptying a mapping of many gigabytes takes a fraction of this.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Failure {
    /// From the call, or from ptrace. The thread will resume normally.
    Error(Errno),
    /// The thread cannot be used, for this reason. It will resume normally.
    Unfit(&'static str),
    /// Another stop or an exit came first, and must be handled like any other change.
    Diverted(Box<Change>),
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self::Error(error)
    }
}

/// Once this is dropped, the thread is still stopped, and will resume as if nothing had happened.
pub struct BorrowedThread {
    tid: u32,
    stub_address: u64,
    overwritten: Vec<u8>,
    /// The registers with which it goes on after a call.
    resumed: Registers,
    /// What `drop` sets. `None` while the stub must be left to bring the thread back by itself.
    restored: Option<Registers>,
}

/// Whether a thread that was stopped anywhere can make a call and lose nothing by it.
pub fn is_safe_between_calls(tid: u32) -> bool {
    machine::keeps_every_register(tid)
}

impl BorrowedThread {
    /// The thread must be at a stop on its way back to user space.
    pub fn of(tid: u32) -> Result<Self, Failure> {
        let maps = proc::memory_maps(tid).unwrap_or_default();
        let vdso = maps.iter().find(|map| map.pathname == MMapPath::Vdso);
        let vdso_end = vdso.ok_or(Failure::Unfit("the process has no vDSO"))?.address.1;
        if u32::try_from(vdso_end).is_ok() {
            return Err(Failure::Unfit("it is a 32-bit program"));
        }
        let (thread, stub_address) = (Pid::from_raw(tid as i32), vdso_end - 8 * STUB_WORDS as u64);
        let found = requests::getregs(thread)?;
        let words = (0..STUB_WORDS).map(|index| requests::read(thread, word(stub_address, index)));
        let words =
            words.map(|word| word.map(i64::to_ne_bytes)).collect::<nix::Result<Vec<_>>>()?;
        let (resumed, restored) = (machine::resumed(found), Some(found));
        let borrowed = Self { tid, stub_address, overwritten: words.concat(), resumed, restored };
        borrowed.write(stub_address, &[&machine::SYSCALL[..], &borrowed.way_back()].concat())?;
        Ok(borrowed)
    }

    pub fn call(&mut self, number: libc::c_long, arguments: [u64; 6]) -> Result<u64, Failure> {
        let calling = machine::calling(self.resumed, self.stub_address, number as u64, arguments);
        requests::setregs(self.thread(), calling)?;
        match step_over_call(self.tid) {
            Some(Change::Stopped(Stop::Syscall)) => self.restored = Some(self.resumed),
            Some(other) => return Err(Failure::Diverted(other.into())),
            None => {
                self.restored = None;
                return Err(Failure::Unfit("the call did not return"));
            }
        }
        match machine::result(&requests::getregs(self.thread())?) {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32).into()),
            result => Ok(result as u64),
        }
    }

    /// Once resumed, the thread first runs the code at `address`, which must end in `way_back`.
    pub fn send_to(mut self, address: u64, arguments: [u64; 6]) {
        self.restored = Some(machine::calling(self.resumed, address, 0, arguments));
    }

    /// Code that restores the registers after a call, and jumps to where the thread was stopped.
    pub fn way_back(&self) -> Vec<u8> {
        machine::way_back(&self.resumed)
    }

    /// Writes even to code. The bytes are padded with zeros to whole words.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        bytes.chunks(8).enumerate().try_for_each(|(index, part)| {
            let mut padded = [0; 8];
            padded[..part.len()].copy_from_slice(part);
            requests::write(self.thread(), word(address, index), i64::from_ne_bytes(padded))
        })
    }

    fn thread(&self) -> Pid {
        Pid::from_raw(self.tid as i32)
    }
}

impl Drop for BorrowedThread {
    fn drop(&mut self) {
        // These requests fail only for a thread that has ended.
        if self.restored.is_some_and(|saved| requests::setregs(self.thread(), saved).is_ok()) {
            let _ = self.write(self.stub_address, &self.overwritten);
        }
    }
}

fn word(address: u64, index: usize) -> requests::AddressType {
    (address + 8 * index as u64) as requests::AddressType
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
