//! The known engine as a server, and other processes that must not outlive a test.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
};

use super::*;

/// A process that gets SIGTERM when dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            signal(self.0.id(), libc::SIGTERM);
            self.0.wait().unwrap();
        }
    }
}

pub struct Server {
    process: Background,
    pub pid: u32,
}

impl Server {
    /// Each step scans all of `model`, which has this many mebibytes.
    pub fn start(scratch: &Scratch, model: &str, mebibytes: u64) -> Self {
        Self::under(&mut scratch.command(program("known-engine")), model, mebibytes)
    }

    /// A server with memory for half of its model.
    pub fn thrashing(scratch: &Scratch, model: &str, mebibytes: u64) -> Self {
        Self::limited(scratch, model, mebibytes, "50%")
    }

    pub fn limited(scratch: &Scratch, model: &str, mebibytes: u64, limit: &str) -> Self {
        let mut limiter = scratch
            .faultscope("trace --quiet -o limit.trace --passive --backend proc --working-set off");
        limiter
            .args(["--memory-limit", limit, "--model", model, "--"])
            .arg(program("known-engine"));
        Self::under(&mut limiter, model, mebibytes)
    }

    fn under(command: &mut Command, model: &str, mebibytes: u64) -> Self {
        let actions = format!("populate say-pid serve:{mebibytes}");
        let (child, pid) = start(command.arg(format!("open:{model}")).args(words(&actions)));
        Self { process: Background(child), pid: pid.trim().parse().unwrap() }
    }

    pub fn send(&mut self, prompt_tokens: u64, answer_tokens: u64) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{prompt_tokens} {answer_tokens}")
            .unwrap();
    }

    pub fn ask(&mut self, prompt_tokens: u64, answer_tokens: u64) {
        self.send(prompt_tokens, answer_tokens);
        BufReader::new(self.process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    }

    pub fn evict(&self, model: &str) {
        page_out(self.pid, model);
    }
}

/// Evicts a process's model with `MADV_PAGEOUT`, since `posix_fadvise` skips pages that are mapped.
pub fn page_out(pid: u32, model: &str) {
    let maps = fs::read_to_string(format!("/proc/{}/maps", pid)).unwrap();
    let line = maps.lines().find(|line| line.ends_with(&format!("/{model}"))).unwrap();
    let (start, end) = words(line)[0].split_once('-').unwrap();
    let [start, end] = [start, end].map(|digits| usize::from_str_radix(digits, 16).unwrap());
    let range = libc::iovec { iov_base: start as *mut _, iov_len: end - start };
    // SAFETY: the kernel only reads `range`, whose addresses are the other process's.
    let advised = unsafe {
        let process = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        libc::syscall(libc::SYS_process_madvise, process, &range, 1, libc::MADV_PAGEOUT, 0)
    };
    assert_eq!(advised as usize, end - start);
}

impl Scratch {
    /// Returns once the recording has begun.
    pub fn attach(&self, pid: u32, options: &str) -> Child {
        let _ = fs::remove_file(self.path("ready"));
        let tracer = self
            .tracer(&format!("--pid {pid} --ready ready {options}"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("the recording begins", || self.path("ready").exists());
        tracer
    }

    pub fn detach(&self, tracer: Child) -> Report {
        signal(tracer.id(), libc::SIGINT);
        self.finish(tracer)
    }
}
