//! Detaches ptrace from threads, each at its next stop, so that none of them can tell.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::hazard_of;
use crate::{
    capture::waits::{self, Frame},
    sys::{
        perf_event::{Event, PerfEvent},
        proc,
        ptrace::{self, Stop, SyscallStop, Until},
    },
};

/// For `getpid`, on a machine that has no CPU to spare.
const CALL_PATIENCE: Duration = Duration::from_secs(10);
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
    let deadline = Instant::now() + CALL_PATIENCE;
    // Its registers can be read only once it has stopped again.
    while Instant::now() < deadline && !matches!(proc::state(tid)?, 'Z' | 'X') {
        if let Some(frame) = Frame::of(tid) {
            frame.rewind(number, first_argument);
            return Some(());
        }
        std::thread::sleep(POLL_PAUSE);
    }
    None
}
