//! The kernel programs. They need no kprobes, do without BTF, and load on Linux 5.8 and later.

#![no_std]
#![no_main]

mod advice;
mod faults;
mod files;
mod holds;
mod output;
mod page_cache;
mod probes;
mod registers;
mod runs;
mod stacks;
mod syscalls;
mod threads;

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use faultscope_ebpf::control::Control;

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

/// The kernel keeps its tracing helpers for programs with a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can reach this loop.
    loop {}
}
