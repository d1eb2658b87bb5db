//! Resumes a process if faultscope dies, by any signal, with no helper process that could die too.
//!
//! ptrace lets go by itself when the tracer ends, but a hold's SIGSTOP that is still on its way
//! would then stop the process for good. So both ends of a pipe are set to send the process
//! SIGCONT when the other end closes; whichever the kernel closes first, the signal is sent.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsRawFd, RawFd},
};

const F_SETSIG: i32 = 10;

pub struct Lifeline(PipeReader, PipeWriter);

impl Lifeline {
    pub fn to(pid: u32) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        for fd in [reader.as_raw_fd(), writer.as_raw_fd()] {
            control(fd, libc::F_SETOWN, pid as i32)?;
            control(fd, F_SETSIG, libc::SIGCONT)?;
            control(fd, libc::F_SETFL, libc::O_ASYNC)?;
        }
        Ok(Self(reader, writer))
    }

    /// Closes it without the signal. Merely dropping it sends the signal.
    pub fn release(self) {
        for fd in [self.0.as_raw_fd(), self.1.as_raw_fd()] {
            let _ = control(fd, libc::F_SETFL, 0);
        }
    }
}

fn control(fd: RawFd, request: i32, value: i32) -> io::Result<()> {
    // SAFETY: these requests take a plain number.
    match unsafe { libc::fcntl(fd, request, value) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
