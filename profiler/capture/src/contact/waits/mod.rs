//! Hides ptrace from the target's blocking syscalls.
//!
//! Even an ignored signal wakes a tracee, as does `PTRACE_INTERRUPT`. The kernel restarts most
//! syscalls, but some, such as `epoll_wait`, fail with EINTR. Those are restarted here with the
//! same arguments, and are ended at their original deadline.

mod calls;
mod frame;
mod repeats;
mod sleeper;

pub use calls::{has_timeout, is_never_restarted};
use faultscope_sys::{
    clock::now_ns,
    proc,
    ptrace::{self, Stop},
};
pub use frame::Frame;
use repeats::{Call, DEADLINE_UNKNOWN, Order, Repeats, StoppedThread};
pub use sleeper::call_of;

use super::EnteredCall;
use crate::recorder::Recorder;

const IGNORED_BY_DEFAULT: [i32; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];

/// Reads the tracee state that [`Repeats`] needs, and carries out its orders.
#[derive(Default)]
pub struct Waits {
    pub repeats: Repeats,
}

impl Waits {
    pub fn note_call(
        &mut self,
        tid: u32,
        &EnteredCall { start_ns, number, arguments }: &EnteredCall,
    ) {
        self.repeats.entered(tid, Call { number, arguments, start_ns: Some(start_ns) });
    }

    /// Stops a thread, first noting any wait that it entered without a syscall stop.
    pub fn interrupt(&mut self, tid: u32) {
        if let Some((number, arguments)) =
            call_of(tid).filter(|&(number, _)| is_never_restarted(number))
        {
            let start_ns = sleeper::asleep_since_ns(tid);
            self.repeats.found_waiting(tid, Call { number, arguments, start_ns });
        }
        ptrace::interrupt(tid);
    }

    pub fn give_up_deadline(&mut self, tid: u32, recorder: &mut Recorder) {
        if self.repeats.abandon(tid) {
            recorder.warn(DEADLINE_UNKNOWN.to_owned());
        }
    }

    /// Interrupts the restarted syscalls that are past their deadline. `handle_stop` ends them.
    pub fn end_overdue(&mut self) {
        self.repeats.take_overdue(now_ns()).into_iter().for_each(ptrace::interrupt);
    }

    /// Restarts a wait that ptrace interrupted, or times it out. Called before each resume.
    pub fn handle_stop(&mut self, tid: u32, stop: Stop, recorder: &mut Recorder) {
        let Some(frame) = self.repeats.note_stop(tid, stop).then(|| Frame::of(tid)).flatten()
        else {
            return;
        };
        let thread = StoppedThread {
            stop,
            now_ns: now_ns(),
            is_entering: stop == Stop::Syscall && ptrace::is_syscall_entry(tid),
            address: frame.address(),
            returning: &|| frame.returning(),
            would_wake: &|| would_wake(tid, stop),
            timeout_of: &|call| calls::timeout_of(tid, call.number, &call.arguments),
        };
        for order in self.repeats.decide(tid, &thread) {
            match (order, Frame::of(tid)) {
                (Order::Warn(message), _) => recorder.warn(message.to_owned()),
                (Order::Rewind { number, first_argument }, Some(frame)) => {
                    frame.rewind(number, first_argument)
                }
                (Order::Return(result), Some(frame)) => frame.skip_call(result),
                // The thread has been killed.
                (_, None) => {}
            }
        }
    }
}

/// Whether the cause of this stop would interrupt an untraced thread's wait too.
fn would_wake(tid: u32, stop: Stop) -> bool {
    match stop {
        Stop::Signal(signal) if IGNORED_BY_DEFAULT.contains(&signal) => {
            proc::lists_signal(tid, "SigCgt", signal)
        }
        Stop::Signal(signal) => !proc::lists_signal(tid, "SigIgn", signal),
        stop => stop == Stop::Suspended,
    }
}
