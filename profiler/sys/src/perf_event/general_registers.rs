//! Every register in which a thread can hold a pointer to its data.

use super::take_word;
use crate::proc;

/// By the kernel's numbers. On x86-64 the instruction pointer lies among the others, and the stack
/// pointer, flags and segments are left out. On arm64 so are the frame pointer and the link register.
#[cfg(target_arch = "x86_64")]
const LAYOUT: (u64, usize) = (0x7f | 1 << 8 | 0xff << 16, 7);
#[cfg(target_arch = "aarch64")]
const LAYOUT: (u64, usize) = (((1 << 29) - 1) | 1 << 32, 29);
const COUNT: usize = LAYOUT.0.count_ones() as usize - 1;

#[derive(Clone, Copy, Default)]
pub struct GeneralRegisters {
    /// The next instruction.
    pub address: u64,
    /// Without the tags that arm64 ignores.
    pub values: [u64; COUNT],
}

impl GeneralRegisters {
    pub(super) const MASK: u64 = LAYOUT.0;

    /// `fields` holds the ABI, and then the registers in order of their numbers.
    pub fn in_sample(mut fields: &[u8]) -> Option<Self> {
        take_word(&mut fields)?;
        let mut registers = Self::default();
        for place in 0..=COUNT {
            let word = take_word(&mut fields)?;
            match place == LAYOUT.1 {
                true => registers.address = word,
                false => {
                    registers.values[place - usize::from(place > LAYOUT.1)] = proc::untagged(word)
                }
            }
        }
        Some(registers)
    }
}
