//! Recognises a loop that waits for another thread, by the instruction with which it says so to the
//! CPU.

use crate::proc;

/// Whether the code around `address`, in the thread's process, is such a loop. `None` if the code
/// cannot be read.
pub fn is_at(tid: u32, address: u64) -> Option<bool> {
    Some(has_hint(&proc::read_memory(tid, address.checked_sub(BYTES_BEFORE)?)?))
}

/// `pause` is so slow that an interrupt nearly always comes at it, or just after.
#[cfg(target_arch = "x86_64")]
const BYTES_BEFORE: u64 = 6;

#[cfg(target_arch = "x86_64")]
fn has_hint(code: &[u8; 8]) -> bool {
    code.windows(2).any(|pair| pair == [0xf3, 0x90])
}

#[cfg(target_arch = "aarch64")]
const BYTES_BEFORE: u64 = 16;

#[cfg(target_arch = "aarch64")]
fn has_hint(code: &[u8; 36]) -> bool {
    const YIELD: u32 = 0xd503_203f;
    const WFE: u32 = 0xd503_205f;
    const ISB: u32 = 0xd503_3fdf;
    code.as_chunks().0.iter().any(|&word| [YIELD, WFE, ISB].contains(&u32::from_le_bytes(word)))
}
