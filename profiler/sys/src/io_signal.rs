//! Has the kernel send a signal when something happens to a descriptor.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;
const F_OWNER_PID: i32 = 1;

pub enum Recipient {
    Thread(u32),
    Process(u32),
}

pub fn arm(fd: BorrowedFd, recipient: Recipient, signal: i32) -> io::Result<()> {
    let owner = match recipient {
        Recipient::Thread(tid) => [F_OWNER_TID, tid as i32],
        Recipient::Process(pid) => [F_OWNER_PID, pid as i32],
    };
    let fd = fd.as_raw_fd();
    // SAFETY: `owner` is laid out as the kernel's `f_owner_ex`; the others take plain numbers.
    let failed = unsafe {
        libc::fcntl(fd, F_SETOWN_EX, owner.as_ptr()) < 0
            || libc::fcntl(fd, F_SETSIG, signal) < 0
            || libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn disarm(fd: BorrowedFd) {
    let _ = nix::fcntl::fcntl(fd, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::empty()));
}
