//! Decides which broken waits are made again, and when they end. It does no I/O.

use std::collections::{HashMap, HashSet};

use faultscope_sys::ptrace::Stop;

use super::{
    calls::{Timeout, is_fragile, was_cut_short},
    frame::{CALL_BYTES, Frame, Return},
};

const EINTR: i64 = -(libc::EINTR as i64);
pub const LATE: &str = "a timed wait of the target was begun again without knowing how much of its time \
                    was left, so it may have lasted longer; only ptrace does that";
const BROKEN: &str = "a wait of the target failed with EINTR for a signal that it ignores, and could \
                      not be begun again; only ptrace does that";
const CUT_SHORT: &str = "a signal that the target ignores may have cut one of its writes or reads \
                         short, which Linux does under ptrace";

pub struct Call {
    pub number: u64,
    pub arguments: [u64; 6],
    pub start_ns: Option<u64>,
}

/// The functions are for what is costly to find out, and seldom needed.
pub struct StoppedThread<'a> {
    pub stop: Stop,
    pub now_ns: u64,
    /// Whether the thread is on its way into a call.
    pub is_entering: bool,
    pub address: u64,
    pub returning: &'a dyn Fn() -> Option<Return>,
    /// Whether the cause of the stop would break off an untraced thread's wait too.
    pub would_wake: &'a dyn Fn() -> bool,
    pub timeout_of: &'a dyn Fn(&Call) -> Timeout,
}

#[derive(Debug, PartialEq)]
pub enum Order {
    /// Put the thread back on its call's instruction.
    Rewind {
        number: u64,
        first_argument: u64,
    },
    /// Have a rewound thread skip its call, with this result.
    Return(i64),
    Warn(&'static str),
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
pub struct Repeats {
    /// By thread: the fragile call that it was last known to be in.
    entered: HashMap<u32, Call>,
    repeated: HashMap<u32, Repeated>,
    /// The threads whose last call job control broke off, as it would have untraced.
    suspended: HashSet<u32>,
}

impl Repeats {
    pub fn entered(&mut self, tid: u32, call: Call) {
        self.suspended.remove(&tid);
        self.found_waiting(tid, call);
    }

    pub fn found_waiting(&mut self, tid: u32, call: Call) {
        self.entered.extend(is_fragile(call.number).then_some((tid, call)));
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.entered.remove(&tid);
        self.repeated.remove(&tid);
        self.suspended.remove(&tid);
    }

    /// Whether the thread must stop at its calls, to show when the repeated one ends.
    pub fn has(&self, tid: u32) -> bool {
        self.repeated.contains_key(&tid)
    }

    /// Whether the thread's repeated call has still to be ended at its time.
    pub fn has_deadline(&self, tid: u32) -> bool {
        self.repeated.get(&tid).is_some_and(|repeated| repeated.expiry.is_some())
    }

    pub fn next_deadline_ns(&self) -> Option<u64> {
        let waiting = self.repeated.values().filter(|repeated| !repeated.is_being_ended);
        waiting.filter_map(|repeated| Some(repeated.expiry?.0)).min()
    }

    /// The threads to interrupt, because their time is up.
    pub fn take_overdue(&mut self, now_ns: u64) -> Vec<u32> {
        let overdue = self.repeated.iter_mut().filter_map(|(&tid, repeated)| {
            repeated.overdue_result(now_ns)?;
            (!std::mem::replace(&mut repeated.is_being_ended, true)).then_some(tid)
        });
        overdue.collect()
    }

    /// Gives whether this stop may concern a wait, so that `decide` should be called.
    pub fn note_stop(&mut self, tid: u32, stop: Stop) -> bool {
        self.suspended.extend((stop == Stop::Suspended).then_some(tid));
        self.has(tid)
            || matches!(stop, Stop::Signal(_) | Stop::Interrupted | Stop::Suspended)
            || (stop == Stop::Syscall && self.entered.contains_key(&tid))
    }

    pub fn decide(&mut self, tid: u32, thread: &StoppedThread) -> Vec<Order> {
        let mut orders = Vec::new();
        let mut repeated = match self.repeated.remove(&tid) {
            repeated if thread.is_entering => {
                repeated.map(|repeated| Repeated { rewound_to: None, ..repeated })
            }
            Some(repeated) if repeated.rewound_to == Some(thread.address) => Some(repeated),
            repeated => self.returned(tid, thread, repeated, &mut orders),
        };
        if let Some(rewound) = repeated.take_if(|_| !thread.is_entering) {
            match (thread.would_wake)().then_some(EINTR).or(rewound.overdue_result(thread.now_ns)) {
                Some(result) => orders.push(Order::Return(result)),
                None => repeated = Some(rewound),
            }
        }
        // Any stop uses up a request for one.
        self.repeated.extend(repeated.map(|own| (tid, Repeated { is_being_ended: false, ..own })));
        orders
    }

    /// Gives the call, if the thread is rewound to make it again.
    fn returned(
        &mut self,
        tid: u32,
        thread: &StoppedThread,
        repeated: Option<Repeated>,
        orders: &mut Vec<Order>,
    ) -> Option<Repeated> {
        let entered = self.entered.remove(&tid);
        let Return { number, arguments, result } = (thread.returning)()?;
        if result != EINTR || !is_fragile(number) {
            let is_ours = || matches!(thread.stop, Stop::Signal(_)) && !(thread.would_wake)();
            let is_cut = was_cut_short(number, &arguments, result) && is_ours();
            orders.extend(is_cut.then_some(Order::Warn(CUT_SHORT)));
            return None;
        }
        if (thread.would_wake)() || self.suspended.contains(&tid) {
            return None;
        }
        let entered =
            entered.filter(|call| call.number == number && call.arguments[1..] == arguments[1..]);
        let unseen =
            Frame::KEEPS_FIRST_ARGUMENT.then_some(Call { number, arguments, start_ns: None });
        let begin = || Some(Repeated::of(entered.or(unseen)?, thread, orders));
        let Some(repeated) = repeated.or_else(begin) else {
            orders.push(Order::Warn(BROKEN));
            return None;
        };
        orders.push(Order::Rewind { number, first_argument: repeated.call.arguments[0] });
        Some(Repeated { rewound_to: Some(thread.address - CALL_BYTES), ..repeated })
    }
}

impl Repeated {
    fn of(call: Call, thread: &StoppedThread, orders: &mut Vec<Order>) -> Self {
        let timeout = (thread.timeout_of)(&call);
        let may_run_long = matches!(
            (&timeout, call.start_ns),
            (Timeout::Unknown, _) | (Timeout::After { .. }, None)
        );
        orders.extend(may_run_long.then_some(Order::Warn(LATE)));
        let expiry = match timeout {
            Timeout::After { duration, result } => {
                let duration_ns = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
                let at_ns = call.start_ns.unwrap_or(thread.now_ns).checked_add(duration_ns);
                at_ns.map(|at_ns| (at_ns, result))
            }
            Timeout::Never | Timeout::Unknown => None,
        };
        Self { call, expiry, rewound_to: None, is_being_ended: false }
    }

    fn overdue_result(&self, now_ns: u64) -> Option<i64> {
        self.expiry.filter(|&(at_ns, _)| now_ns >= at_ns).map(|(_, result)| result)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const WAIT: u64 = libc::SYS_epoll_pwait as u64;
    const REWIND: Order = Order::Rewind { number: WAIT, first_argument: 7 };

    /// A wait of 100 ns began at time 0.
    fn waiting() -> Repeats {
        let mut repeats = Repeats::default();
        repeats.entered(1, Call { number: WAIT, arguments: [7; 6], start_ns: Some(0) });
        repeats
    }

    fn break_wait(repeats: &mut Repeats, stop: Stop, now_ns: u64, is_caught: bool) -> Vec<Order> {
        assert!(repeats.note_stop(1, stop));
        let thread = StoppedThread {
            stop,
            now_ns,
            is_entering: false,
            address: 0x1000,
            returning: &|| Some(Return { number: WAIT, arguments: [7; 6], result: EINTR }),
            would_wake: &|| is_caught,
            timeout_of: &|_| Timeout::After { duration: Duration::from_nanos(100), result: 0 },
        };
        repeats.decide(1, &thread)
    }

    #[test]
    fn a_wait_that_ptrace_broke_is_made_again_and_ends_at_its_first_deadline() {
        let mut repeats = waiting();
        for now_ns in [30, 60] {
            assert_eq!(
                break_wait(&mut repeats, Stop::Signal(libc::SIGCHLD), now_ns, false),
                [REWIND]
            );
            assert_eq!(repeats.next_deadline_ns(), Some(100));
        }
        assert_eq!([99, 100, 101].map(|now_ns| repeats.take_overdue(now_ns).len()), [0, 1, 0]);
        assert_eq!(
            break_wait(&mut repeats, Stop::Interrupted, 101, false),
            [REWIND, Order::Return(0)]
        );
        assert!(!repeats.has(1));
    }

    #[test]
    fn a_wait_that_a_handler_or_job_control_broke_stays_broken() {
        assert_eq!(break_wait(&mut waiting(), Stop::Signal(libc::SIGINT), 30, true), []);
        let mut suspended = waiting();
        suspended.note_stop(1, Stop::Suspended);
        assert_eq!(break_wait(&mut suspended, Stop::Signal(libc::SIGCONT), 30, false), []);
    }
}
