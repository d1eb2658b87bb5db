//! The parts that differ between x86-64 and arm64.

#![expect(unexpected_cfgs, reason = "the build sets `bpf_target_arch`, as aya expects")]

use aya_ebpf::{
    bindings::pt_regs,
    helpers::bpf_probe_read_kernel,
    programs::{PerfEventContext, ProbeContext},
};

/// The syscall number of `execve`.
pub const EXECVE: u64 = if cfg!(bpf_target_arch = "x86_64") { 59 } else { 221 };

#[cfg(bpf_target_arch = "x86_64")]
#[inline(always)]
pub fn syscall_arguments(registers: *const pt_regs) -> Option<[u64; 6]> {
    // SAFETY: the helper checks the address, and `pt_regs` holds only integers.
    let saved = unsafe { bpf_probe_read_kernel(registers) }.ok()?;
    Some([saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9])
}

#[cfg(bpf_target_arch = "aarch64")]
#[inline(always)]
pub fn syscall_arguments(registers: *const pt_regs) -> Option<[u64; 6]> {
    // SAFETY: the helper checks the address, and the structure begins with x0 to x5.
    unsafe { bpf_probe_read_kernel(registers.cast()) }.ok()
}

/// The instruction pointer, stack pointer and link register at a uprobe.
#[inline(always)]
pub fn frame(context: &ProbeContext) -> (u64, u64, u64) {
    // SAFETY: a uprobe's context is the thread's saved registers.
    let saved = unsafe { &*context.regs };
    #[cfg(bpf_target_arch = "x86_64")]
    return (saved.rip, saved.rsp, 0);
    #[cfg(bpf_target_arch = "aarch64")]
    return (saved.pc, saved.sp, saved.regs[30]);
}

/// The instruction pointer, stack pointer, frame pointer and link register at a fault.
#[inline(always)]
pub fn of_fault(context: &PerfEventContext) -> [u64; 4] {
    // SAFETY: the context begins with the saved registers. The reads are volatile so that they stay
    // direct loads at fixed offsets.
    let word = |index: usize| unsafe { context.ctx.cast::<u64>().add(index).read_volatile() };
    #[cfg(bpf_target_arch = "x86_64")]
    return [word(16), word(19), word(4), 0];
    #[cfg(bpf_target_arch = "aarch64")]
    return [word(32), word(31), word(29), word(30)];
}
