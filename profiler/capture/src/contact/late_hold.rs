//! Stops a thread that has just begun a step and runs on, so that it touches no more weights while
//! the page tables are read.
//!
//! A timer on the thread's CPU time sends the signal that stops it. The timer fires only in user
//! mode, so unlike `PTRACE_INTERRUPT` it interrupts no syscall.

use std::{
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use faultscope_sys::{clock::now_ns, perf_event::Event, proc, ptrace};

/// A step begins by building its graph, and touches few weights in this time.
const MAX_DELAY_NS: u64 = 2_000_000;
/// The shortest that the kernel allows.
const TIMER_NS: u64 = 10_000;
const POLL_PAUSE: Duration = Duration::from_micros(20);

/// The thread resumes when this is dropped.
pub struct LateHold {
    tid: u32,
    /// The tracer thread. Only its exit can detach a tracee that has not stopped.
    holder: Option<(Sender<()>, JoinHandle<()>)>,
}

impl LateHold {
    /// `None` unless the thread stops soon enough after `began_ns`.
    pub fn take(tid: u32, began_ns: u64) -> Option<Self> {
        let is_worth_it = || now_ns() < began_ns + MAX_DELAY_NS && proc::state(tid) != Some('S');
        if !is_worth_it() || proc::lists_signal(tid, "SigBlk", libc::SIGURG) {
            return None;
        }
        let timer = Event::thread_timer(TIMER_NS).on_thread(tid).ok()?;
        timer.signal_each_hit(tid, libc::SIGURG).ok()?;
        let ((release, released), (attach, attached)) = (mpsc::channel(), mpsc::channel());
        let hold = move || {
            if ptrace::seize_alone(tid).is_ok() && attach.send(()).is_ok() {
                let _ = released.recv();
            }
        };
        let thread = thread::Builder::new().spawn(hold).ok()?;
        attached.recv().ok()?;
        let hold = Self { tid, holder: Some((release, thread)) };
        timer.fire_once().ok()?;
        while ptrace::peek_signal(tid).is_none() {
            is_worth_it().then(|| thread::sleep(POLL_PAUSE))?;
        }
        Some(hold)
    }
}

impl Drop for LateHold {
    fn drop(&mut self) {
        // A signal is delivered at the detach, unless its stop has been waited for.
        if ptrace::peek_signal(self.tid) == Some(libc::SIGURG) {
            ptrace::poll_thread(self.tid);
        }
        if let Some((release, thread)) = self.holder.take() {
            let tracer = proc::status_number(self.tid, "TracerPid").filter(|&tracer| tracer != 0);
            drop(release);
            let _ = thread.join();
            // `join` can return a moment before the kernel has detached the tracee.
            while tracer.is_some() && proc::status_number(self.tid, "TracerPid") == tracer {
                thread::sleep(POLL_PAUSE);
            }
        }
    }
}
