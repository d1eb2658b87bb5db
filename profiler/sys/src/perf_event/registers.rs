//! The registers that tell where a thread is, and what it passes to a function.

use super::take_word;
use crate::proc;

/// The kernel's numbers for the instruction pointer, the stack pointer, the link register (on
/// x86-64 a stand-in) and the six argument registers.
#[cfg(target_arch = "x86_64")]
const NUMBERS: [u32; 9] = [8, 7, 0, 5, 4, 3, 2, 16, 17];
#[cfg(target_arch = "aarch64")]
const NUMBERS: [u32; 9] = [32, 31, 30, 0, 1, 2, 3, 4, 5];

/// Covers x86-64's return address, and the arguments that are passed on the stack.
pub(super) const STACK_TOP_BYTES: usize = 64;

/// A thread's state at a probed instruction.
pub struct Registers {
    pub address: u64,
    pub stack_pointer: u64,
    pub link_register: u64,
    pub arguments: [u64; 6],
    /// The memory at the stack pointer, if that was copied.
    pub stack_top: Option<Box<[u8; STACK_TOP_BYTES]>>,
}

impl Registers {
    pub(super) fn mask() -> u64 {
        NUMBERS.iter().fold(0, |mask, number| mask | 1 << number)
    }

    /// `fields` holds the ABI, the registers in order of their numbers, the size of the stack dump,
    /// the dump, and how many of its bytes are valid.
    pub fn in_sample(mut fields: &[u8]) -> Self {
        let words = std::iter::from_fn(|| take_word(&mut fields));
        let values = Vec::from_iter(words.skip(1).take(NUMBERS.len() + 1));
        let stack_top = fields.split_first_chunk().and_then(|(top, mut rest)| {
            (take_word(&mut rest)? == STACK_TOP_BYTES as u64).then(|| Box::new(*top))
        });
        let value = |number: u32| {
            let earlier = (Self::mask() & ((1 << number) - 1)).count_ones();
            values.get(earlier as usize).copied().unwrap_or(0)
        };
        let [address, stack_pointer, link_register, arguments @ ..] = NUMBERS.map(value);
        Self { address, stack_pointer, link_register, arguments, stack_top }
    }

    /// Reads the thread's memory, as it was at the probe if that was copied. Returns how many bytes.
    pub fn read(&self, tid: u32, address: u64, buffer: &mut [u8]) -> usize {
        let start = address.checked_sub(self.stack_pointer);
        let copied = self.stack_top.as_ref().zip(start);
        match copied.and_then(|(top, start)| top.get(start as usize..)?.get(..buffer.len())) {
            Some(bytes) => {
                buffer.copy_from_slice(bytes);
                bytes.len()
            }
            None => proc::read_into(tid, address, buffer),
        }
    }
}
