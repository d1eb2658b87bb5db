//! Stops a thread that a kernel program asks to have held, with ptrace attached for that time only.
//!
//! A real-time thread on each CPU waits at that CPU's doorbell. It displaces the thread that rang,
//! and so can attach before that runs on. If faultscope dies, the kernel detaches it.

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
const PATIENCE: Duration = Duration::from_secs(1);

/// What came of one request for a hold.
#[derive(Clone, Copy)]
struct Answer {
    tid: u32,
    time_ns: u64,
    /// The post that is attached to the thread; `None` if that could not be stopped.
    post: Option<usize>,
}

/// One CPU's thread. Only the thread that attached can detach, so it is told when to.
struct Post {
    releases: PipeWriter,
    thread: JoinHandle<()>,
}

pub struct Catcher {
    posts: Vec<Post>,
    answers: Receiver<Answer>,
    /// By thread, the latest answer, or the one under which it is still held.
    latest: HashMap<u32, Answer>,
}

impl Catcher {
    /// `None` where no thread may run in real time. A CPU that faultscope may not use gets no post,
    /// and the kernel programs then ask for no hold there.
    pub fn start(doorbells: Vec<Doorbell>) -> Option<Self> {
        let (sender, answers) = mpsc::channel();
        let mut posts = Vec::new();
        for doorbell in doorbells {
            posts.extend(Post::start(posts.len(), doorbell, sender.clone()));
        }
        (!posts.is_empty()).then(|| Self { posts, answers, latest: HashMap::new() })
    }

    /// Whether the thread that asked for a hold at this time got it.
    pub fn has_caught(&mut self, tid: u32, time_ns: u64) -> bool {
        let answer =
            self.await_answer(tid, |answer| answer.post.is_some() || answer.time_ns >= time_ns);
        answer.is_some_and(|answer| answer.post.is_some() && answer.time_ns <= time_ns)
    }

    /// Lets a thread go on that was caught and has come to this stop.
    pub fn release(&mut self, tid: u32, stop: Stop) {
        let answer = self.await_answer(tid, |answer| answer.post.is_some());
        self.latest.remove(&tid);
        let signal = if let Stop::Signal(signal) = stop { signal as u32 } else { 0 };
        if let Some(post) = answer.and_then(|answer| answer.post) {
            let _ = self.posts[post]
                .releases
                .write_all([tid, signal].map(u32::to_ne_bytes).as_flattened());
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.latest.remove(&tid);
    }

    fn await_answer(&mut self, tid: u32, is_it: impl Fn(&Answer) -> bool) -> Option<Answer> {
        loop {
            if let Some(&answer) = self.latest.get(&tid).filter(|answer| is_it(answer)) {
                return Some(answer);
            }
            let answer = self.answers.recv_timeout(PATIENCE).ok()?;
            let known = self.latest.entry(answer.tid).or_insert(answer);
            if known.post.is_none() && known.time_ns <= answer.time_ns {
                *known = answer;
            }
        }
    }
}

impl Drop for Catcher {
    /// The kernel detaches whatever a post still holds when that ends.
    fn drop(&mut self) {
        let threads = Vec::from_iter(self.posts.drain(..).map(|post| post.thread));
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Post {
    fn start(index: usize, doorbell: Doorbell, answers: Sender<Answer>) -> Option<Self> {
        let (orders, releases) = io::pipe().ok()?;
        let (ready, is_ready) = mpsc::channel();
        let run = move || {
            if scheduling::take_precedence_on(doorbell.cpu).is_ok() && ready.send(()).is_ok() {
                keep_watch(index, doorbell, orders, &answers);
            }
        };
        let thread = thread::Builder::new().name("catcher".to_owned()).spawn(run).ok()?;
        is_ready.recv().ok().map(|()| Self { releases, thread })
    }
}

/// Runs until the pipe of releases is closed.
fn keep_watch(
    index: usize,
    mut doorbell: Doorbell,
    mut releases: PipeReader,
    answers: &Sender<Answer>,
) {
    loop {
        let mut waited =
            [doorbell.as_fd(), releases.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let has_release =
            poll(&mut waited, PollTimeout::NONE).is_ok() && waited[1].any() == Some(true);
        doorbell.answer(|tid, time_ns, is_in_no_call| {
            let is_caught = is_in_no_call && ptrace::seize_alone(tid).is_ok();
            if is_caught {
                ptrace::interrupt(tid);
            }
            let _ = answers.send(Answer { tid, time_ns, post: is_caught.then_some(index) });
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
