//! The registers of a tracee that is stopped at the entry or exit of a syscall.

use libc::user_regs_struct as Registers;
use nix::{sys::ptrace, unistd::Pid};

/// The length of the syscall instruction.
pub const CALL_BYTES: u64 = if cfg!(target_arch = "x86_64") { 2 } else { 4 };

pub struct Frame {
    thread: Pid,
    saved: Registers,
}

/// A call that has just returned.
pub struct Return {
    pub number: u64,
    /// On arm64 the result has overwritten the first.
    pub arguments: [u64; 6],
    pub result: i64,
}

impl Frame {
    pub fn of(tid: u32) -> Option<Self> {
        let thread = Pid::from_raw(tid as i32);
        Some(Self { thread, saved: ptrace::getregs(thread).ok()? })
    }

    /// This fails only for a thread that has been killed.
    fn store(self) {
        let _ = ptrace::setregs(self.thread, self.saved);
    }
}

#[cfg(target_arch = "x86_64")]
impl Frame {
    pub const KEEPS_FIRST_ARGUMENT: bool = true;

    pub fn address(&self) -> u64 {
        self.saved.rip
    }

    pub fn returning(&self) -> Option<Return> {
        let Registers { orig_rax, rax, rdi, rsi, rdx, r10, r8, r9, .. } = self.saved;
        let arguments = [rdi, rsi, rdx, r10, r8, r9];
        (orig_rax as i64 >= 0).then_some(Return { number: orig_rax, arguments, result: rax as i64 })
    }

    /// Has a thread that is entering a call make this one instead.
    pub fn replace_call(mut self, number: u64) {
        self.saved.orig_rax = number;
        self.store();
    }

    /// Has the thread make the call again.
    pub fn rewind(mut self, number: u64, _first_argument: u64) {
        let rip = self.saved.rip - CALL_BYTES;
        self.saved = Registers { rip, rax: number, orig_rax: u64::MAX, ..self.saved };
        self.store();
    }

    /// Has a rewound call return this instead.
    pub fn skip_call(mut self, result: i64) {
        self.saved =
            Registers { rip: self.saved.rip + CALL_BYTES, rax: result as u64, ..self.saved };
        self.store();
    }
}

#[cfg(target_arch = "aarch64")]
impl Frame {
    pub const KEEPS_FIRST_ARGUMENT: bool = false;

    pub fn address(&self) -> u64 {
        self.saved.pc
    }

    pub fn returning(&self) -> Option<Return> {
        const SUPERVISOR_CALL: [u8; 4] = 0xd400_0001u32.to_le_bytes();
        let (tid, Registers { regs, pc, .. }) = (self.thread.as_raw() as u32, self.saved);
        let before = faultscope_sys::proc::read_memory(tid, pc.wrapping_sub(CALL_BYTES))?;
        let arguments = *regs.first_chunk()?;
        (before == SUPERVISOR_CALL).then_some(Return {
            number: regs[8],
            arguments,
            result: regs[0] as i64,
        })
    }

    /// Replaces the syscall that the thread is entering. Its registers keep the original number.
    pub fn replace_call(self, number: u64) {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        let mut number = number as i32;
        let buffer = libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of::<i32>() };
        // SAFETY: the kernel reads the one number that `buffer` describes.
        unsafe {
            libc::ptrace(libc::PTRACE_SETREGSET, self.thread.as_raw(), NT_ARM_SYSTEM_CALL, &buffer)
        };
    }

    /// Has the thread make the call again.
    pub fn rewind(mut self, _number: u64, first_argument: u64) {
        let pc = self.saved.pc - CALL_BYTES;
        (self.saved.pc, self.saved.regs[0]) = (pc, first_argument);
        self.store();
    }

    /// Has a rewound call return this instead.
    pub fn skip_call(mut self, result: i64) {
        (self.saved.pc, self.saved.regs[0]) = (self.saved.pc + CALL_BYTES, result as u64);
        self.store();
    }
}
