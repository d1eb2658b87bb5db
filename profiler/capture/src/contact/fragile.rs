//! Recognises, at syscall entry, the syscalls whose result ptrace could change beyond repair.

use std::{
    ffi::{CStr, OsStr},
    fs,
    os::unix::{ffi::OsStrExt, fs::FileTypeExt},
    path::PathBuf,
};

use faultscope_sys::proc;
use libc::c_long;

use crate::target::privilege;

/// A write of up to this much goes into a pipe whole or not at all.
const ATOMIC_BYTES: u64 = libc::PIPE_BUF as u64;
const MAX_IOVECS: u64 = 16;

#[derive(PartialEq)]
pub enum Hazard {
    /// An ignored signal would cut the transfer short, and a restart could not repair that.
    ShortTransfer,
    /// This program would run without its privileges.
    LostPrivilege(PathBuf),
    /// The target wants ptrace for itself, as a debugger or LeakSanitizer does.
    OwnTracing,
}

pub fn hazard_of(tid: u32, number: u64, arguments: &[u64; 6]) -> Option<Hazard> {
    let &[first, second, third, fourth, ..] = arguments;
    let is_large = |bytes: Option<u64>| bytes.is_none_or(|bytes| bytes > ATOMIC_BYTES);
    let message_bytes = || {
        iovec_bytes(tid, word(tid, second.wrapping_add(16))?, word(tid, second.wrapping_add(24))?)
    };
    let waits_for_all = |flags: u64| flags as i32 & libc::MSG_WAITALL != 0;
    let may_be_cut = match number as c_long {
        libc::SYS_ptrace => return Some(Hazard::OwnTracing),
        libc::SYS_clone if first as i32 & libc::CLONE_UNTRACED != 0 => {
            return Some(Hazard::OwnTracing);
        }
        libc::SYS_execve => return privileged(tid, None, first),
        libc::SYS_execveat => return privileged(tid, Some(first as i32), second),
        libc::SYS_write | libc::SYS_sendto => is_large(Some(third)) && may_block(tid, first),
        libc::SYS_writev | libc::SYS_pwritev2 => {
            may_block(tid, first) && is_large(iovec_bytes(tid, second, third))
        }
        libc::SYS_sendmsg => is_large(message_bytes()),
        SYS_SENDFILE => may_block(tid, first),
        libc::SYS_recvfrom => waits_for_all(fourth),
        libc::SYS_recvmsg => waits_for_all(third),
        libc::SYS_sendmmsg
        | libc::SYS_recvmmsg
        | libc::SYS_splice
        | libc::SYS_vmsplice
        | libc::SYS_tee => true,
        _ => false,
    };
    may_be_cut.then_some(Hazard::ShortTransfer)
}

/// The libc crate lacks arm64's.
const SYS_SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };

/// An ignored signal never interrupts a write to a regular file or a block device.
fn may_block(tid: u32, fd: u64) -> bool {
    let file = fs::metadata(proc::path(tid, format_args!("fd/{}", fd as i32)));
    file.is_ok_and(|file| !file.is_file() && !file.file_type().is_block_device())
}

/// The total bytes of an `iovec` array; `None` if it has too many entries to be worth reading.
fn iovec_bytes(tid: u32, address: u64, count: u64) -> Option<u64> {
    let length = |part: u64| word(tid, address.wrapping_add(16 * part + 8));
    let mut parts = (count <= MAX_IOVECS).then_some(0..count)?;
    parts.try_fold(0u64, |sum, part| sum.checked_add(length(part)?))
}

fn word(tid: u32, address: u64) -> Option<u64> {
    proc::read_memory(tid, address).map(u64::from_ne_bytes)
}

/// Checks the program whose path is at `address`, relative to the descriptor `folder` if given.
fn privileged(tid: u32, folder: Option<i32>, address: u64) -> Option<Hazard> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    proc::read_into(tid, address, &mut bytes);
    let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes();
    let mut path = match folder {
        _ if name.starts_with(b"/") => proc::path(tid, "root"),
        Some(fd @ 0..) => proc::path(tid, format_args!("fd/{fd}")),
        _ => proc::path(tid, "cwd"),
    };
    path.extend(
        name.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).map(OsStr::from_bytes),
    );
    let program = privilege::would_gain(tid, &path).then(|| path.canonicalize().unwrap_or(path))?;
    Some(Hazard::LostPrivilege(program))
}
