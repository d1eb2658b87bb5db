//! Detaches from each tracee at its next stop, without any effect that the tracee could notice.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use faultscope_sys::{
    perf_event::{Event, PerfEvent},
    proc,
    ptrace::{self, Change, Stop, SyscallStop, Until},
};

use super::{
    hazard_of,
    waits::{self, Frame, Waits},
};
use crate::recorder::Recorder;

/// How long a thread may take to stop, on a machine whose CPUs are all busy.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_micros(20);
/// Much shorter than any work of the thread's, and much longer than a timer interrupt.
const TIMER_NS: u64 = 100_000;

/// The remaining tracees, each with the timer that will stop it if it runs.
#[derive(Default)]
pub struct Departure(HashMap<u32, Option<PerfEvent>>);

impl Departure {
    /// Makes a tracee stop soon. `PTRACE_INTERRUPT` would interrupt a fault, or a syscall that is
    /// being entered, so it is used for a thread that sleeps in a syscall that can be restarted.
    pub fn request_stop(&mut self, tid: u32) {
        let is_asleep = proc::state(tid) == Some('S');
        let timer = self.0.remove(&tid).flatten().or_else(|| timer_for(tid));
        let would_notice = || {
            let is_hazard = |(number, arguments)| hazard_of(tid, number, &arguments).is_some();
            waits::call_of(tid).is_some_and(is_hazard) || is_in_timed_wait(tid)
        };
        if (is_asleep || timer.is_none()) && !would_notice() {
            ptrace::interrupt(tid);
        }
        self.0.insert(tid, timer);
    }

    /// Retries the threads that went to sleep before their timers fired. One in a timed wait stays
    /// attached until the wait ends.
    pub fn repeat_requests(&mut self) {
        Vec::from_iter(self.0.keys().copied()).into_iter().for_each(|tid| self.request_stop(tid));
    }

    pub fn is_attached(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    /// Returns whether it detached. A thread that must single-step past a breakpoint does so first.
    pub fn try_detach(&mut self, tid: u32, stop: Stop) -> bool {
        if stop != Stop::Syscall && ptrace::owes_step(tid) {
            self.0.insert(tid, timer_for(tid));
            ptrace::resume(tid, stop, Until::OwedStep);
            return false;
        }
        self.0.remove(&tid);
        if let Some(SyscallStop::Entry { number, arguments }) =
            (stop == Stop::Syscall).then(|| ptrace::syscall_stop(tid)).flatten()
        {
            postpone_call(tid, number, arguments[0]);
        }
        ptrace::detach(tid, stop);
        true
    }

    /// Detaches even from a thread in a timed wait. Its timeout then starts over, which does less
    /// harm than cutting another thread's transfer short.
    pub fn detach_now(&mut self, tid: u32, waits: &mut Waits, recorder: &mut Recorder) {
        // A thread in uninterruptible sleep cannot stop until its I/O is done.
        if !self.is_attached(tid) || proc::state(tid) == Some('D') {
            return;
        }
        ptrace::interrupt(tid);
        if stopped_frame(tid).is_some()
            && let Some(Change::Stopped(stop)) = ptrace::poll_thread(tid)
        {
            waits.handle_stop(tid, stop, recorder);
            waits.give_up_deadline(tid, recorder);
            self.try_detach(tid, stop);
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.0.remove(&tid);
    }
}

pub fn is_in_timed_wait(tid: u32) -> bool {
    proc::state(tid) == Some('S')
        && waits::call_of(tid)
            .is_some_and(|(number, arguments)| waits::has_timeout(tid, number, &arguments))
}

/// Stops the thread once it has run its own code for a moment.
fn timer_for(tid: u32) -> Option<PerfEvent> {
    if proc::lists_signal(tid, "SigBlk", libc::SIGURG) {
        return None;
    }
    let timer = Event::thread_timer(TIMER_NS).on_thread(tid).ok()?;
    timer.signal_each_hit(tid, libc::SIGURG).and_then(|()| timer.fire_once()).ok()?;
    Some(timer)
}

/// Detaching marks a thread as having a signal pending, which would interrupt the syscall that it
/// is entering. So it calls `getpid` now, and is rewound to make its own syscall once detached.
/// `None` if the thread was killed.
fn postpone_call(tid: u32, number: u64, first_argument: u64) -> Option<()> {
    Frame::of(tid)?.replace_call(libc::SYS_getpid as u64);
    ptrace::resume(tid, Stop::Syscall, Until::NextSyscall);
    stopped_frame(tid)?.rewind(number, first_argument);
    Some(())
}

/// Waits for a thread's registers, which can be read only once it has stopped.
fn stopped_frame(tid: u32) -> Option<Frame> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    while Instant::now() < deadline && !matches!(proc::state(tid)?, 'Z' | 'X') {
        if let Some(frame) = Frame::of(tid) {
            return Some(frame);
        }
        std::thread::sleep(POLL_PAUSE);
    }
    None
}
