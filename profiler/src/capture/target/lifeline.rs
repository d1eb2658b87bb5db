//! Resumes a process if faultscope dies, by any signal, with no helper process that could die too.
//!
//! ptrace lets go by itself when the tracer ends, but a hold's SIGSTOP that is still on its way
//! would then stop the process for good. So both ends of a pipe are set to send the process
//! SIGCONT when the other end closes; whichever the kernel closes first, the signal is sent.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
};

use crate::sys::io_signal::{self, Recipient};

pub struct Lifeline(PipeReader, PipeWriter);

impl Lifeline {
    pub fn to(pid: u32) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        for end in [reader.as_fd(), writer.as_fd()] {
            io_signal::arm(end, Recipient::Process(pid), libc::SIGCONT)?;
        }
        Ok(Self(reader, writer))
    }

    /// Closes it without the signal. Merely dropping it sends the signal.
    pub fn release(self) {
        [self.0.as_fd(), self.1.as_fd()].into_iter().for_each(io_signal::disarm);
    }
}
