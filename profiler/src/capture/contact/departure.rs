//! Detaches ptrace from threads, each at its next stop, so that none of them can tell.

use std::collections::{HashMap, HashSet};

use super::hazard_of;
use crate::{
    capture::waits::{self, Frame},
    sys::{
        proc,
        ptrace::{self, Stop, SyscallStop, Until},
    },
};

#[derive(PartialEq)]
pub enum Parting {
    Detached,
    /// The thread will stop once more by itself.
    AtNextStop,
    /// The thread is being stepped past a breakpoint, and has to be stopped again after that.
    AfterStep,
}

#[derive(Default)]
pub struct Departure {
    awaited: HashSet<u32>,
    /// By thread, the number and the first argument of the call that it has still to make.
    postponed: HashMap<u32, (u64, u64)>,
}

impl Departure {
    /// Asks a thread to stop, unless that would break off the call in which it sleeps.
    pub fn summon(&mut self, tid: u32) {
        let would_notice = proc::state(tid) == Some('S')
            && waits::call_of(tid)
                .is_some_and(|(number, arguments)| hazard_of(tid, number, &arguments).is_some());
        if !would_notice {
            ptrace::interrupt(tid);
            self.awaited.insert(tid);
        }
    }

    /// Whether the thread was asked to stop, and is still attached to.
    pub fn awaits(&self, tid: u32) -> bool {
        self.awaited.contains(&tid)
    }

    /// Whether the thread's stop is one that only its departure causes.
    pub fn is_own_stop(&self, tid: u32, stop: Stop) -> bool {
        stop == Stop::Syscall
            && (self.postponed.contains_key(&tid) || ptrace::is_syscall_entry(tid))
    }

    pub fn see_off(&mut self, tid: u32, stop: Stop) -> Parting {
        let call = (stop == Stop::Syscall).then(|| ptrace::syscall_stop(tid)).flatten();
        match (self.postponed.remove(&tid), call, Frame::of(tid)) {
            (Some((number, first_argument)), _, Some(frame)) => {
                frame.rewind(number, first_argument);
            }
            // Detaching leaves a thread marked as having a signal, which would break off the call
            // that it is entering. So it makes a harmless one, and its own once it is free.
            (None, Some(SyscallStop::Entry { number, arguments }), Some(frame)) => {
                frame.replace_call(libc::SYS_getpid as u64);
                self.postponed.insert(tid, (number, arguments[0]));
                ptrace::resume(tid, stop, Until::NextSyscall);
                return Parting::AtNextStop;
            }
            (None, None, _) if ptrace::owes_step(tid) => {
                ptrace::resume(tid, stop, Until::OwedStep);
                return Parting::AfterStep;
            }
            _ => {}
        }
        ptrace::detach(tid, stop);
        self.awaited.remove(&tid);
        Parting::Detached
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.awaited.remove(&tid);
        self.postponed.remove(&tid);
    }
}
