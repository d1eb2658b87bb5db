//! Resumes a process if faultscope dies, by any signal, with no helper process that could die too.
//!
//! ptrace lets go by itself when the tracer ends, but a hold's SIGSTOP that is still on its way
//! would then stop the process for good. So both ends of a pipe are set to send the process
//! SIGCONT when the other end closes; whichever the kernel closes first, the signal is sent.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
};

use crate::sys::io_signal::{self, Recipient};

#[derive(Default)]
pub struct Lifelines(HashMap<u32, (PipeReader, PipeWriter)>);

impl Lifelines {
    /// Gives whether the process had none yet.
    pub fn attach(&mut self, pid: u32) -> io::Result<bool> {
        let Entry::Vacant(entry) = self.0.entry(pid) else { return Ok(false) };
        let (reader, writer) = io::pipe()?;
        for end in [reader.as_fd(), writer.as_fd()] {
            io_signal::arm(end, Recipient::Process(pid), libc::SIGCONT)?;
        }
        entry.insert((reader, writer));
        Ok(true)
    }

    /// The process gets the signal only if a hold's stop may still be on its way.
    pub fn detach(&mut self, pid: u32, is_being_held: bool) {
        if let Some((reader, writer)) = self.0.remove(&pid).filter(|_| !is_being_held) {
            [reader.as_fd(), writer.as_fd()].into_iter().for_each(io_signal::disarm);
        }
    }
}
