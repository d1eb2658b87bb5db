//! A thin layer over `perf_event_open`.

mod description;
mod general_registers;
mod registers;
mod ring;

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

pub use description::{Event, FaultEvent};
pub use general_registers::GeneralRegisters;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use perf_event_open_sys::ioctls;
pub use registers::Registers;
pub use ring::{Record, Ring, Stamp, take_word};

// libc does not have these for every target.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;
const F_OWNER_PID: i32 = 1;

/// An open event. It starts disabled.
pub struct PerfEvent(File);

impl PerfEvent {
    pub fn with_program(self, program: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })?;
        Ok(self)
    }

    pub fn write_to(&self, ring_holder: &Self) -> io::Result<()> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring_holder.0.as_raw_fd()) })
            .map(drop)
    }

    /// A condition on a tracepoint's fields, applied in the kernel.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the kernel only reads the string, which outlives the call.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// Enables the event for its next hit only.
    pub fn fire_once(&self) -> io::Result<()> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::REFRESH(self.0.as_raw_fd(), 1) }).map(drop)
    }

    pub fn stop_signalling(&self) {
        let _ = fcntl(self, FcntlArg::F_SETFL(OFlag::empty()));
    }

    /// Each hit sends faultscope SIGCHLD, which wakes its event loop as a ptrace stop would.
    pub fn wake_at_each_hit(&self) -> io::Result<()> {
        self.signal_owner([F_OWNER_PID, std::process::id() as i32], libc::SIGCHLD)
    }

    pub fn signal_each_hit(&self, tid: u32, signal: i32) -> io::Result<()> {
        self.signal_owner([F_OWNER_TID, tid as i32], signal)
    }

    fn signal_owner(&self, owner: [i32; 2], signal: i32) -> io::Result<()> {
        let fd = self.0.as_raw_fd();
        // SAFETY: `owner` is laid out as the kernel's `f_owner_ex`; the others take plain numbers.
        unsafe {
            check(libc::fcntl(fd, F_SETOWN_EX, owner.as_ptr()))?;
            check(libc::fcntl(fd, F_SETSIG, signal))?;
            check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    /// The id that begins its samples, and those of the events that inherit from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the pointer is valid for writing.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub fn enabled(self) -> io::Result<Self> {
        self.enable().map(|()| self)
    }

    /// Like `disable`, this also applies to the events that have inherited from it.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) {
        // SAFETY: the request takes a plain number. It fails only for a dead event.
        unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) };
    }

    /// The kernel's count of its hits.
    pub fn count(&mut self) -> io::Result<u64> {
        let mut count = [0; 8];
        self.0.read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }

    /// `bytes` is a power of two.
    pub fn ring(&self, bytes: usize) -> io::Result<Ring> {
        Ring::map(&self.0, bytes)
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Closing a tracepoint or a uprobe waits for the kernel's grace periods, about 0.1 s each. An
/// io_uring releases its registered files in a kernel thread, so not even our exit has to wait.
pub fn close_without_waiting(events: Vec<PerfEvent>) {
    const REGISTER_FILES: u32 = 2;
    if events.is_empty() {
        return;
    }
    events.iter().for_each(PerfEvent::disable);
    let (mut parameters, fds) =
        ([0u64; 15], Vec::from_iter(events.iter().map(|event| event.0.as_raw_fd())));
    // SAFETY: `parameters` is as large as `io_uring_params`, and a descriptor that comes back is new.
    let ring = unsafe {
        let fd = libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr());
        (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32))
    };
    // SAFETY: the pointer and the length describe `fds`.
    let register = |ring: &OwnedFd| unsafe {
        libc::syscall(
            libc::SYS_io_uring_register,
            ring.as_raw_fd(),
            REGISTER_FILES,
            fds.as_ptr(),
            fds.len(),
        )
    };
    if ring.as_ref().map(register) == Some(0) {
        // Our descriptors must close first, so that the io_uring holds the last references.
        return drop(events);
    }
    // Closing them on this thread would leave the perf rings unread meanwhile.
    for event in events {
        drop(std::thread::Builder::new().spawn(|| drop(event)));
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
