//! Calls that signals keep interrupting, at every stage of handling a breakpoint.

use std::{arch::naked_asm, hint::black_box, ptr};

/// For each batch, calls `add_one` `calls` times and then `run_batch`.
pub fn call(batches: usize, calls: usize) {
    extern "C" fn handle(_signal: i32) {}
    // A timer on CPU time leaves room for work, however long each signal stops the thread.
    let period = libc::timeval { tv_sec: 0, tv_usec: 1000 };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the handler does nothing, and `timer` outlives the call.
    let result = unsafe {
        libc::signal(libc::SIGPROF, handle as extern "C" fn(i32) as usize);
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, ptr::null::<()>())
    };
    assert_eq!(result, 0);
    for _ in 0..batches {
        (0..calls).for_each(|_| black_box(add_one as extern "C" fn(usize))(1));
        black_box(run_batch as extern "C" fn(usize))(1);
    }
}

/// A real Arm CPU can take an interrupt between a stepped instruction and the step's exception, and
/// QEMU cannot. An instruction that the kernel emulates opens the same gap on both. A system call
/// follows it, as in bionic's `munmap`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn add_one(batch: usize) {
    naked_asm!(
        "mov x8, {number}",
        ".global counted_call",
        ".type counted_call, %function",
        "counted_call:",
        "mrs x9, midr_el1",
        "svc 0",
        "ret",
        number = const libc::SYS_getppid,
    )
}

#[cfg(not(target_arch = "aarch64"))]
#[unsafe(export_name = "counted_call")]
#[unsafe(naked)]
extern "C" fn add_one(batch: usize) {
    naked_asm!("ret")
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn run_batch(batch: usize) {
    black_box(("run_batch", batch));
}
