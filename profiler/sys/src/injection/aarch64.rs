//! The call and its stub on arm64.

use super::{Pid, Registers, proc, requests};

/// `svc #0`
pub const SYSCALL: [u8; 4] = 0xd400_0001u32.to_le_bytes();
const LOAD_LITERAL: u32 = 0x5800_0000;
/// `ret x17`, because with BTI a branch must land on a marked instruction. Calls may clobber x17.
const RETURN_TO_X17: u32 = 0xd65f_0220;

/// The kernel has already rewound an interrupted syscall before the stop.
pub fn resumed(saved: Registers) -> Registers {
    saved
}

pub fn calling(mut saved: Registers, pc: u64, number: u64, arguments: [u64; 6]) -> Registers {
    saved.regs[..6].copy_from_slice(&arguments);
    saved.regs[8] = number;
    Registers { pc, ..saved }
}

/// A syscall clears the SVE registers, so the thread must be at a syscall of its own.
pub fn keeps_every_register(tid: u32) -> bool {
    let saved = requests::getregs(Pid::from_raw(tid as i32)).ok();
    let code = saved.and_then(|saved| proc::read_memory::<8>(tid, saved.pc.wrapping_sub(4)));
    code.is_some_and(|code| code.as_chunks().0.contains(&SYSCALL))
}

pub fn result(after: &Registers) -> i64 {
    after.regs[0] as i64
}

pub fn way_back(saved: &Registers) -> Vec<u8> {
    let values = [0, 1, 2, 3, 4, 5, 8].map(|register| (register, saved.regs[register as usize]));
    let values = Vec::from_iter(values.into_iter().chain([(17, saved.pc)]));
    // Instruction n loads word n of the values, which follow the instructions.
    let instructions = values.len() as u32 + 1;
    let loads = (0..)
        .zip(&values)
        .map(|(n, (register, _))| LOAD_LITERAL | (instructions + n) << 5 | register);
    let words = values.iter().flat_map(|(_, value)| value.to_le_bytes());
    loads.chain([RETURN_TO_X17]).flat_map(u32::to_le_bytes).chain(words).collect()
}
