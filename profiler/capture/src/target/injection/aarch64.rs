//! The call and its stub on arm64.

use super::{Pid, Range, Registers, proc, requests};

const SUPERVISOR_CALL: u32 = 0xd400_0001;
const LOAD_LITERAL: u32 = 0x5800_0000;
/// `ret x17`, because with BTI a branch must land on a marked instruction. Calls may clobber x17.
const RETURN_TO_X17: u32 = 0xd65f_0220;
const NOTHING: u32 = 0xd503_201f;
const INSTRUCTIONS: u32 = 8;

/// The kernel has already rewound an interrupted syscall before the stop.
pub fn resumed(saved: Registers) -> Registers {
    saved
}

pub fn calling(mut saved: Registers, pc: u64, addresses: &Range<u64>) -> Registers {
    let arguments = [addresses.start, addresses.end - addresses.start, libc::MADV_DONTNEED as u64];
    saved.regs[..3].copy_from_slice(&arguments);
    saved.regs[8] = libc::SYS_madvise as u64;
    Registers { pc, ..saved }
}

/// A syscall clears the SVE registers, so the thread must be at a syscall of its own.
pub fn keeps_every_register(tid: u32) -> bool {
    let saved = requests::getregs(Pid::from_raw(tid as i32)).ok();
    let code = saved.and_then(|saved| proc::read_memory::<8>(tid, saved.pc.wrapping_sub(4)));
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
