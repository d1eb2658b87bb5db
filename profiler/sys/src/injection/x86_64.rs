//! The call and its stub on x86-64.

use super::Registers;

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
/// The kernel's own ERESTARTSYS, ERESTARTNOINTR and ERESTARTNOHAND, which libc lacks.
const RESTART_AS_IT_WAS: [i64; 3] = [-512, -513, -514];
/// ERESTART_RESTARTBLOCK.
const RESTART_WHERE_IT_STOPPED: i64 = -516;

/// Rewinds an interrupted syscall, which the kernel would not do after an injected one.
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

pub fn calling(saved: Registers, rip: u64, rax: u64, arguments: [u64; 6]) -> Registers {
    let [rdi, rsi, rdx, r10, r8, r9] = arguments;
    Registers { rip, rax, rdi, rsi, rdx, r10, r8, r9, ..saved }
}

pub fn keeps_every_register(_: u32) -> bool {
    true
}

pub fn result(after: &Registers) -> i64 {
    after.rax as i64
}

pub fn way_back(saved: &Registers) -> Vec<u8> {
    let moves = [
        ([0x48, 0xb8], saved.rax),
        ([0x48, 0xb9], saved.rcx),
        ([0x48, 0xba], saved.rdx),
        ([0x48, 0xbe], saved.rsi),
        ([0x48, 0xbf], saved.rdi),
        ([0x49, 0xb8], saved.r8),
        ([0x49, 0xb9], saved.r9),
        ([0x49, 0xba], saved.r10),
        ([0x49, 0xbb], saved.r11),
    ];
    let mut code = Vec::new();
    for (opcode, value) in moves {
        code.extend(opcode.into_iter().chain(value.to_le_bytes()));
    }
    code.extend(JUMP_TO_NEXT_WORD.into_iter().chain(saved.rip.to_le_bytes()));
    code
}
