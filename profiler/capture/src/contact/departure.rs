//! Detaches ptrace from threads, each at its next stop, so that none of them can tell.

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

/// For a thread that has nothing to do but stop, on a machine that has no CPU to spare.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_micros(20);
/// Short beside anything that a thread does, and long beside a timer's interrupt.
const TIMER_NS: u64 = 100_000;

/// The threads that are still attached to, each with the timer that will stop it if it runs.
#[derive(Default)]
pub struct Departure(HashMap<u32, Option<PerfEvent>>);

impl Departure {
    /// Has a thread stop soon. A request through ptrace would break off a fault, or the call that a
    /// running thread is just entering, so that is for a thread that sleeps where it will not notice.
    pub fn summon(&mut self, tid: u32) {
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

    /// For the threads that went to sleep before their timers fired. One in a timed wait stays
    /// attached until that ends.
    pub fn summon_again(&mut self) {
        Vec::from_iter(self.0.keys().copied()).into_iter().for_each(|tid| self.summon(tid));
    }

    pub fn awaits(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    /// Gives whether the thread is free. One that owes a step past a breakpoint takes that first.
    pub fn see_off(&mut self, tid: u32, stop: Stop) -> bool {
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

    /// For a thread that has to be free now, though it may be in a timed wait. That begins afresh,
    /// which is a lesser harm than another thread's lost data.
    pub fn free_from_wait(&mut self, tid: u32, waits: &mut Waits, recorder: &mut Recorder) {
        // One that waits for storage cannot stop before that is over.
        if !self.awaits(tid) || proc::state(tid) == Some('D') {
            return;
        }
        ptrace::interrupt(tid);
        if stopped_frame(tid).is_some()
            && let Some(Change::Stopped(stop)) = ptrace::poll_thread(tid)
        {
            waits.mend(tid, stop, recorder);
            waits.give_up_deadline(tid, recorder);
            self.see_off(tid, stop);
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

/// Detaching leaves a thread marked as having a signal, which would break off the call that it is
/// entering. So it makes a harmless one now, and is wound back to make its own once it is free.
/// `None` for a thread that has been killed.
fn postpone_call(tid: u32, number: u64, first_argument: u64) -> Option<()> {
    Frame::of(tid)?.replace_call(libc::SYS_getpid as u64);
    ptrace::resume(tid, Stop::Syscall, Until::NextSyscall);
    stopped_frame(tid)?.rewind(number, first_argument);
    Some(())
}

/// Waits for a thread's registers, which can be read only once it has stopped.
fn stopped_frame(tid: u32) -> Option<Frame> {
    let deadline = Instant::now() + STOP_PATIENCE;
    while Instant::now() < deadline && !matches!(proc::state(tid)?, 'Z' | 'X') {
        if let Some(frame) = Frame::of(tid) {
            return Some(frame);
        }
        std::thread::sleep(POLL_PAUSE);
    }
    None
}
