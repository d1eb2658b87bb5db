//! Has a stopped thread call `madvise(MADV_DONTNEED)`, which no process can do for another.
//!
//! The call is made from a few instructions in the unused end of the vDSO, so static programs have
//! it too. They go on to restore the registers and jump back, so the thread survives even if
//! faultscope is killed meanwhile.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use libc::user_regs_struct as Registers;
use nix::{errno::Errno, sys::ptrace as requests, unistd::Pid};
use procfs::process::MMapPath;

use super::ptrace::{self, Change, Stop};
use crate::capture::proc;

const STUB_WORDS: usize = 12;
/// Emptying a mapping of many gigabytes takes a fraction of this.
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Outcome {
    /// The thread is stopped, and goes on as it would have.
    Done,
    /// Likewise.
    Failed(String),
    /// This happened to the thread first, and must be handled like any other change.
    Diverted(Change),
}

/// The thread must be at a stop on its way back to user space. Also gives how many of the mappings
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
    // These fail only for a thread that has ended.
    let _ = requests::setregs(thread, restored).and_then(|()| stub.write(&original));
    outcome
}

/// Gives the stop at the call's exit, or whatever came in its place.
fn step_over_call(tid: u32) -> Option<Change> {
    let step = || {
        ptrace::resume(tid, Stop::Syscall, true);
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match ptrace::poll_thread(tid) {
                // An earlier request for a stop is still outstanding.
                Some(Change::Stopped(Stop::Interrupted)) => {
                    ptrace::resume(tid, Stop::Syscall, true)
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

#[cfg(target_arch = "x86_64")]
mod machine {
    use super::{Range, Registers, STUB_WORDS};

    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    const RESTART_AS_IT_WAS: [i64; 4] = [-512, -513, -514, -(libc::EINTR as i64)];
    const RESTART_WHERE_IT_STOPPED: i64 = -516;

    /// The kernel restarts a call after this stop, but not after one of our own calls.
    pub fn resumed(mut saved: Registers) -> Registers {
        let number = std::mem::replace(&mut saved.orig_rax, u64::MAX);
        let restart = match saved.rax as i64 {
            _ if (number as i64) < 0 => None,
            RESTART_WHERE_IT_STOPPED => Some(libc::SYS_restart_syscall as u64),
            result => RESTART_AS_IT_WAS.contains(&result).then_some(number),
        };
        if let Some(number) = restart {
            (saved.rax, saved.rip) = (number, saved.rip - SYSCALL.len() as u64);
        }
        saved
    }

    pub fn calling(saved: Registers, rip: u64, addresses: &Range<u64>) -> Registers {
        let (rdi, rsi) = (addresses.start, addresses.end - addresses.start);
        Registers {
            rip,
            rax: libc::SYS_madvise as u64,
            rdi,
            rsi,
            rdx: libc::MADV_DONTNEED as u64,
            ..saved
        }
    }

    pub fn keeps_every_register(_: u32) -> bool {
        true
    }

    pub fn result(after: &Registers) -> i64 {
        after.rax as i64
    }

    pub fn stub(saved: &Registers) -> Vec<u8> {
        let moves = [
            ([0x48, 0xb8], saved.rax),
            ([0x48, 0xb9], saved.rcx),
            ([0x48, 0xba], saved.rdx),
            ([0x48, 0xbe], saved.rsi),
            ([0x48, 0xbf], saved.rdi),
            ([0x49, 0xbb], saved.r11),
        ];
        let mut code = SYSCALL.to_vec();
        for (opcode, value) in moves {
            code.extend(opcode.into_iter().chain(value.to_le_bytes()));
        }
        code.extend(JUMP_TO_NEXT_WORD.into_iter().chain(saved.rip.to_le_bytes()));
        code.resize(8 * STUB_WORDS, 0);
        code
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    use super::{Pid, Range, Registers, proc, requests};

    const SUPERVISOR_CALL: u32 = 0xd400_0001;
    const LOAD_LITERAL: u32 = 0x5800_0000;
    /// A return, because a branch must land on a marked instruction. Any call may spoil x17.
    const RETURN_TO_X17: u32 = 0xd65f_0220;
    const NOTHING: u32 = 0xd503_201f;
    const INSTRUCTIONS: u32 = 8;

    /// The kernel has wound an interrupted call back before the stop.
    pub fn resumed(saved: Registers) -> Registers {
        saved
    }

    pub fn calling(mut saved: Registers, pc: u64, addresses: &Range<u64>) -> Registers {
        let arguments =
            [addresses.start, addresses.end - addresses.start, libc::MADV_DONTNEED as u64];
        saved.regs[..3].copy_from_slice(&arguments);
        saved.regs[8] = libc::SYS_madvise as u64;
        Registers { pc, ..saved }
    }

    /// A call clears the scalable vector registers, so only a thread at a call of its own will do.
    pub fn keeps_every_register(tid: u32) -> bool {
        let saved = requests::getregs(Pid::from_raw(tid as i32)).ok();
        let code = saved.and_then(|it| proc::read_memory::<8>(tid, it.pc.wrapping_sub(4)));
        code.is_some_and(|code| code.as_chunks().0.contains(&SUPERVISOR_CALL.to_le_bytes()))
    }

    pub fn result(after: &Registers) -> i64 {
        after.regs[0] as i64
    }

    pub fn stub(saved: &Registers) -> Vec<u8> {
        let values = [0, 1, 2, 8].map(|register| (register, saved.regs[register as usize]));
        let values = Vec::from_iter(values.into_iter().chain([(17, saved.pc)]));
        // Instruction 1 + n loads word n of the values, which follow the instructions.
        let loads = (0..)
            .zip(&values)
            .map(|(n, (register, _))| LOAD_LITERAL | (INSTRUCTIONS + n - 1) << 5 | register);
        let code = [SUPERVISOR_CALL].into_iter().chain(loads).chain([RETURN_TO_X17, NOTHING]);
        let words = values.iter().flat_map(|(_, value)| value.to_le_bytes());
        code.flat_map(u32::to_le_bytes).chain(words).collect()
    }
}
