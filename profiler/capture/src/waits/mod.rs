//! Keeps the target's waiting calls from noticing ptrace.
//!
//! Under ptrace even an ignored signal wakes its thread, as does a request to stop. Most calls then
//! start again by themselves; the fragile ones, such as `epoll_wait`, fail with EINTR. Those are
//! made again here, with their own arguments, and are ended when their first timeout would have.

mod calls;
mod frame;
mod sleeper;

use std::collections::{HashMap, HashSet};

use calls::Timeout;
pub use calls::{has_timeout, is_fragile};
pub use frame::Frame;
use frame::Return;
pub use sleeper::call_of;

use faultscope_sys::{
    clock::now_ns,
    proc,
    ptrace::{self, Stop},
};

use super::recorder::Recorder;

const EINTR: i64 = -(libc::EINTR as i64);
const IGNORED_BY_DEFAULT: [i32; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
const LATE: &str = "a timed wait of the target was begun again without knowing how much of its time \
                    was left, so it may have lasted longer; only ptrace does that";
const BROKEN: &str = "a wait of the target failed with EINTR for a signal that it ignores, and could \
                      not be begun again; only ptrace does that";
const CUT_SHORT: &str = "a signal that the target ignores may have cut one of its writes or reads \
                         short, which Linux does under ptrace";

struct Call {
    number: u64,
    arguments: [u64; 6],
    start_ns: Option<u64>,
}

/// A call that is being made again.
struct Repeated {
    call: Call,
    /// When its time is up, and what it then returns.
    expiry: Option<(u64, i64)>,
    /// Where the thread stands until it has entered the call.
    rewound_to: Option<u64>,
    is_being_ended: bool,
}

#[derive(Default)]
pub struct Waits {
    /// By thread: the fragile call that it was last known to be in.
    entered: HashMap<u32, Call>,
    repeated: HashMap<u32, Repeated>,
    /// The threads whose last call job control broke off, as it would have untraced.
    suspended: HashSet<u32>,
}

impl Waits {
    pub fn note_call(&mut self, tid: u32, number: u64, arguments: [u64; 6], start_ns: u64) {
        self.suspended.remove(&tid);
        if is_fragile(number) {
            self.entered.insert(tid, Call { number, arguments, start_ns: Some(start_ns) });
        }
    }

    /// For a thread whose present call was entered unseen.
    pub fn look_at(&mut self, tid: u32) {
        let call = sleeper::call_of(tid).filter(|&(number, _)| is_fragile(number));
        if let Some((number, arguments)) = call {
            self.entered
                .insert(tid, Call { number, arguments, start_ns: sleeper::asleep_since_ns(tid) });
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.entered.remove(&tid);
        self.repeated.remove(&tid);
        self.suspended.remove(&tid);
    }

    /// Whether the thread must stop at its calls, to show when the repeated one ends.
    pub fn follows(&self, tid: u32) -> bool {
        self.repeated.contains_key(&tid)
    }

    /// Whether the thread's repeated call has still to be ended at its time.
    pub fn keeps_time_for(&self, tid: u32) -> bool {
        self.repeated.get(&tid).is_some_and(|repeated| repeated.expiry.is_some())
    }

    pub fn give_up_time(&mut self, tid: u32, recorder: &mut Recorder) {
        if self.repeated.remove(&tid).is_some_and(|repeated| repeated.expiry.is_some()) {
            recorder.warn(LATE.to_owned());
        }
    }

    pub fn next_expiry_ns(&self) -> Option<u64> {
        let waiting = self.repeated.values().filter(|repeated| !repeated.is_being_ended);
        waiting.filter_map(|repeated| Some(repeated.expiry?.0)).min()
    }

    /// Breaks off the repeated calls whose time is up. Their stops then give them their results.
    pub fn end_overdue(&mut self) {
        for (&tid, repeated) in &mut self.repeated {
            if repeated.overdue_result().is_some() && !repeated.is_being_ended {
                repeated.is_being_ended = true;
                ptrace::interrupt(tid);
            }
        }
    }

    /// Called at each stop of a thread, before it goes on.
    pub fn mend(&mut self, tid: u32, stop: Stop, recorder: &mut Recorder) {
        self.suspended.extend((stop == Stop::Suspended).then_some(tid));
        let may_follow_break = match stop {
            Stop::Syscall => self.entered.contains_key(&tid),
            Stop::Signal(_) | Stop::Interrupted | Stop::Suspended => true,
            _ => false,
        };
        let Some(frame) = (may_follow_break || self.follows(tid)).then(|| Frame::of(tid)).flatten()
        else {
            return;
        };
        let is_entry = stop == Stop::Syscall && ptrace::is_syscall_entry(tid);
        match self.repeated.remove(&tid) {
            Some(repeated) if is_entry => self.keep(tid, Repeated { rewound_to: None, ..repeated }),
            Some(repeated) if repeated.rewound_to == Some(frame.address()) => {
                self.settle(tid, stop, frame, repeated)
            }
            _ if is_entry => {}
            repeated => self.returned(tid, stop, frame, repeated, recorder),
        }
    }

    fn returned(
        &mut self,
        tid: u32,
        stop: Stop,
        frame: Frame,
        repeated: Option<Repeated>,
        recorder: &mut Recorder,
    ) {
        let entered = self.entered.remove(&tid);
        let Some(Return { number, arguments, result }) = frame.returning() else { return };
        if result != EINTR || !is_fragile(number) {
            let is_ours = || matches!(stop, Stop::Signal(_)) && !is_noticed(tid, stop);
            if calls::was_cut_short(number, &arguments, result) && is_ours() {
                recorder.warn(CUT_SHORT.to_owned());
            }
            return;
        }
        if is_noticed(tid, stop) || self.suspended.contains(&tid) {
            return;
        }
        let entered =
            entered.filter(|call| call.number == number && call.arguments[1..] == arguments[1..]);
        let unseen =
            Frame::KEEPS_FIRST_ARGUMENT.then_some(Call { number, arguments, start_ns: None });
        let begin = || Some(Repeated::of(tid, entered.or(unseen)?, recorder));
        let Some(mut repeated) = repeated.or_else(begin) else {
            return recorder.warn(BROKEN.to_owned());
        };
        repeated.rewound_to = Some(frame.rewind(number, repeated.call.arguments[0]));
        if let Some(frame) = Frame::of(tid) {
            self.settle(tid, stop, frame, repeated);
        }
    }

    /// Decides whether a thread that stands before its call is to make it.
    fn settle(&mut self, tid: u32, stop: Stop, frame: Frame, repeated: Repeated) {
        match is_noticed(tid, stop).then_some(EINTR).or(repeated.overdue_result()) {
            Some(result) => frame.skip_call(result),
            None => self.keep(tid, repeated),
        }
    }

    /// Any stop uses up a request for one.
    fn keep(&mut self, tid: u32, repeated: Repeated) {
        self.repeated.insert(tid, Repeated { is_being_ended: false, ..repeated });
    }
}

impl Repeated {
    fn of(tid: u32, call: Call, recorder: &mut Recorder) -> Self {
        let timeout = calls::timeout_of(tid, call.number, &call.arguments);
        if matches!(
            (&timeout, call.start_ns),
            (Timeout::Unknown, _) | (Timeout::After { .. }, None)
        ) {
            recorder.warn(LATE.to_owned());
        }
        let expiry = match timeout {
            Timeout::After { duration, result } => {
                let duration_ns = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
                call.start_ns
                    .unwrap_or_else(now_ns)
                    .checked_add(duration_ns)
                    .map(|at_ns| (at_ns, result))
            }
            Timeout::Never | Timeout::Unknown => None,
        };
        Self { call, expiry, rewound_to: None, is_being_ended: false }
    }

    fn overdue_result(&self) -> Option<i64> {
        self.expiry.filter(|&(at_ns, _)| now_ns() >= at_ns).map(|(_, result)| result)
    }
}

/// Whether an untraced thread's wait would be broken off too.
fn is_noticed(tid: u32, stop: Stop) -> bool {
    match stop {
        Stop::Signal(signal) if IGNORED_BY_DEFAULT.contains(&signal) => {
            proc::lists_signal(tid, "SigCgt", signal)
        }
        Stop::Signal(signal) => !proc::lists_signal(tid, "SigIgn", signal),
        stop => stop == Stop::Suspended,
    }
}
