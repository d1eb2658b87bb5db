//! Stops a thread when a kernel program requests a hold. ptrace is attached only for that hold.
//!
//! A real-time worker on each CPU waits on that CPU's doorbell. It preempts the thread that rang,
//! and so attaches before that thread runs again. If faultscope dies, the kernel detaches it.

use std::{
    collections::HashMap,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::AsFd,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use faultscope_sys::{
    ptrace::{self, Stop},
    scheduling,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::backend::Doorbell;

/// An answer takes microseconds, unless the thread is in the middle of an exec.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The result of one request for a hold.
#[derive(Clone, Copy)]
struct Answer {
    tid: u32,
    time_ns: u64,
    /// The worker that is attached to the thread; `None` if it could not be stopped.
    worker: Option<usize>,
}

/// One CPU's tracer thread. Only the thread that attached can detach, so a pipe tells it when to.
struct Worker {
    releases: PipeWriter,
    thread: JoinHandle<()>,
}

pub struct Catcher {
    workers: Vec<Worker>,
    answers: Receiver<Answer>,
    /// By thread: the answer for its current hold, or else the latest answer.
    latest: HashMap<u32, Answer>,
}

impl Catcher {
    /// `None` if real-time scheduling is not allowed. A CPU that faultscope may not use gets no
    /// worker, and the kernel programs then request no hold there.
    pub fn start(doorbells: Vec<Doorbell>) -> Option<Self> {
        let (sender, answers) = mpsc::channel();
        let mut workers = Vec::new();
        for doorbell in doorbells {
            workers.extend(Worker::start(workers.len(), doorbell, sender.clone()));
        }
        (!workers.is_empty()).then(|| Self { workers, answers, latest: HashMap::new() })
    }

    /// Whether the thread that asked for a hold at this time got it.
    pub fn has_caught(&mut self, tid: u32, time_ns: u64) -> bool {
        let answer =
            self.await_answer(tid, |answer| answer.worker.is_some() || answer.time_ns >= time_ns);
        answer.is_some_and(|answer| answer.worker.is_some() && answer.time_ns <= time_ns)
    }

    /// Detaches from a held thread, which is at `stop`.
    pub fn release(&mut self, tid: u32, stop: Stop) {
        let answer = self.await_answer(tid, |answer| answer.worker.is_some());
        self.latest.remove(&tid);
        let signal = if let Stop::Signal(signal) = stop { signal as u32 } else { 0 };
        if let Some(worker) = answer.and_then(|answer| answer.worker) {
            let _ = self.workers[worker]
                .releases
                .write_all([tid, signal].map(u32::to_ne_bytes).as_flattened());
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.latest.remove(&tid);
    }

    fn await_answer(&mut self, tid: u32, is_wanted: impl Fn(&Answer) -> bool) -> Option<Answer> {
        loop {
            if let Some(&answer) = self.latest.get(&tid).filter(|answer| is_wanted(answer)) {
                return Some(answer);
            }
            let answer = self.answers.recv_timeout(ANSWER_TIMEOUT).ok()?;
            let known = self.latest.entry(answer.tid).or_insert(answer);
            if known.worker.is_none() && known.time_ns <= answer.time_ns {
                *known = answer;
            }
        }
    }
}

impl Drop for Catcher {
    /// When a worker exits, the kernel detaches any thread that it still holds.
    fn drop(&mut self) {
        let threads = Vec::from_iter(self.workers.drain(..).map(|worker| worker.thread));
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Worker {
    fn start(index: usize, doorbell: Doorbell, answers: Sender<Answer>) -> Option<Self> {
        let (release_reader, releases) = io::pipe().ok()?;
        let (ready, is_ready) = mpsc::channel();
        let run = move || {
            if scheduling::take_precedence_on(doorbell.cpu).is_ok() && ready.send(()).is_ok() {
                serve(index, doorbell, release_reader, &answers);
            }
        };
        let thread = thread::Builder::new().name("catcher".to_owned()).spawn(run).ok()?;
        is_ready.recv().ok().map(|()| Self { releases, thread })
    }
}

/// Runs until the pipe of releases is closed.
fn serve(index: usize, mut doorbell: Doorbell, mut releases: PipeReader, answers: &Sender<Answer>) {
    loop {
        let mut waited =
            [doorbell.as_fd(), releases.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let has_release =
            poll(&mut waited, PollTimeout::NONE).is_ok() && waited[1].any() == Some(true);
        doorbell.answer(|tid, time_ns, is_outside_syscall| {
            let is_caught = is_outside_syscall && ptrace::seize_alone(tid).is_ok();
            if is_caught {
                ptrace::interrupt(tid);
            }
            let _ = answers.send(Answer { tid, time_ns, worker: is_caught.then_some(index) });
        });
        if has_release {
            let mut words = [[0; 4]; 2];
            if releases.read_exact(words.as_flattened_mut()).is_err() {
                return;
            }
            let [tid, signal] = words.map(u32::from_ne_bytes);
            ptrace::detach(tid, Stop::Signal(signal as i32));
        }
    }
}
