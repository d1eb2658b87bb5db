//! Programs that gain privileges at exec, which the kernel withholds under an ordinary user's ptrace.

use std::{
    ffi::CString,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use faultscope_sys::proc;
use nix::sys::statvfs::{FsFlags, statvfs};

pub const UNSEEN: &str =
    "the target ran a program with privileges of its own, which cannot be traced; use sudo";

/// Whether the process's effective user or group id differs from its real one.
pub fn is_set_id(pid: u32) -> bool {
    let status = proc::text(pid, "status").unwrap_or_default();
    ["Uid", "Gid"]
        .iter()
        .filter_map(|key| ids(&status, key))
        .any(|(real, effective)| real != effective)
}

/// Whether exec of this program would give the thread privileges that our ptrace withholds. A
/// tracer that is root withholds none.
pub fn would_gain(tid: u32, program: &Path) -> bool {
    const SET_GID: u32 = libc::S_ISGID | libc::S_IXGRP;
    let gains = || {
        let (file, status) = (fs::metadata(program).ok()?, proc::text(tid, "status").ok()?);
        let ((_, user), (_, group)) = (ids(&status, "Uid")?, ids(&status, "Gid")?);
        let has_more = (file.mode() & libc::S_ISUID != 0 && user != file.uid())
            || (file.mode() & SET_GID == SET_GID && group != file.gid())
            || grants_capabilities(program);
        let is_allowed = || {
            proc::field(&status, "NoNewPrivs") != Some("1")
                && statvfs(program).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))
        };
        Some(has_more && is_allowed())
    };
    !nix::unistd::geteuid().is_root() && gains() == Some(true)
}

/// The real id and the effective id.
fn ids(status: &str, key: &str) -> Option<(u32, u32)> {
    let mut numbers = proc::field(status, key)?.split_whitespace().map(|word| word.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn grants_capabilities(program: &Path) -> bool {
    CString::new(program.as_os_str().as_bytes()).is_ok_and(|path| {
        // SAFETY: both strings end in a NUL, and with a size of 0 nothing is written.
        unsafe {
            libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0)
                > 0
        }
    })
}
