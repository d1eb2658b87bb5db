//! Decides which interrupted waits are restarted, and when they time out. It does no I/O.

use std::collections::{HashMap, HashSet};

use faultscope_sys::ptrace::Stop;

use super::{
    calls::{Timeout, is_never_restarted, was_cut_short},
    frame::{CALL_BYTES, Frame, Return},
};

const EINTR: i64 = -(libc::EINTR as i64);
pub const DEADLINE_UNKNOWN: &str = "ptrace interrupted a timed wait of the target, and its \
                                    remaining time was unknown, so it may have lasted longer";
const NOT_RESTARTED: &str = "under ptrace, an ignored signal made a wait of the target fail with \
                             EINTR, and the wait could not be restarted";
const CUT_SHORT: &str = "a signal that the target ignores may have cut one of its writes or reads \
                         short, which Linux does under ptrace";

pub struct Call {
    pub number: u64,
    pub arguments: [u64; 6],
    pub start_ns: Option<u64>,
}

/// The closures defer the lookups that are costly and seldom needed.
pub struct StoppedThread<'a> {
    pub stop: Stop,
    pub now_ns: u64,
    /// Whether the thread is at a syscall entry.
    pub is_entering: bool,
    pub address: u64,
    pub returning: &'a dyn Fn() -> Option<Return>,
    /// Whether the cause of the stop would interrupt an untraced thread's wait too.
    pub would_wake: &'a dyn Fn() -> bool,
    pub timeout_of: &'a dyn Fn(&Call) -> Timeout,
}

#[derive(Debug, PartialEq)]
pub enum Order {
    /// Move the thread back to its syscall instruction.
    Rewind {
        number: u64,
        first_argument: u64,
    },
    /// Make a rewound thread skip its syscall, with this result.
    Return(i64),
    Warn(&'static str),
}

struct Restart {
    call: Call,
    /// The deadline, and what the syscall then returns.
    expiry: Option<(u64, i64)>,
    /// The thread's program counter, until it has re-entered the syscall.
    rewound_to: Option<u64>,
    is_being_ended: bool,
}

#[derive(Default)]
pub struct Repeats {
    /// By thread: the last syscall it was seen in, of those that the kernel does not restart.
    entered: HashMap<u32, Call>,
    restarts: HashMap<u32, Restart>,
    /// The threads whose last syscall was interrupted by job control, as it would be untraced.
    suspended: HashSet<u32>,
}

impl Repeats {
    pub fn entered(&mut self, tid: u32, call: Call) {
        self.suspended.remove(&tid);
        self.found_waiting(tid, call);
    }

    pub fn found_waiting(&mut self, tid: u32, call: Call) {
        self.entered.extend(is_never_restarted(call.number).then_some((tid, call)));
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.entered.remove(&tid);
        self.restarts.remove(&tid);
        self.suspended.remove(&tid);
    }

    /// Whether the thread is in a restarted syscall, whose exit needs a syscall stop.
    pub fn is_restarting(&self, tid: u32) -> bool {
        self.restarts.contains_key(&tid)
    }

    /// Whether the thread's restarted syscall has a deadline to enforce.
    pub fn has_deadline(&self, tid: u32) -> bool {
        self.restarts.get(&tid).is_some_and(|restart| restart.expiry.is_some())
    }

    /// Leaves the thread's restarted syscall to itself. Returns whether it had a deadline.
    pub fn abandon(&mut self, tid: u32) -> bool {
        self.restarts.remove(&tid).is_some_and(|restart| restart.expiry.is_some())
    }

    pub fn next_deadline_ns(&self) -> Option<u64> {
        let waiting = self.restarts.values().filter(|restart| !restart.is_being_ended);
        waiting.filter_map(|restart| Some(restart.expiry?.0)).min()
    }

    /// The threads to interrupt, because their time is up.
    pub fn take_overdue(&mut self, now_ns: u64) -> Vec<u32> {
        let overdue = self.restarts.iter_mut().filter_map(|(&tid, restart)| {
            restart.overdue_result(now_ns)?;
            (!std::mem::replace(&mut restart.is_being_ended, true)).then_some(tid)
        });
        overdue.collect()
    }

    /// Returns whether this stop may concern a wait, so that `decide` should be called.
    pub fn note_stop(&mut self, tid: u32, stop: Stop) -> bool {
        self.suspended.extend((stop == Stop::Suspended).then_some(tid));
        self.is_restarting(tid)
            || matches!(stop, Stop::Signal(_) | Stop::Interrupted | Stop::Suspended)
            || (stop == Stop::Syscall && self.entered.contains_key(&tid))
    }

    pub fn decide(&mut self, tid: u32, thread: &StoppedThread) -> Vec<Order> {
        let mut orders = Vec::new();
        let mut restart = match self.restarts.remove(&tid) {
            restart if thread.is_entering => {
                restart.map(|restart| Restart { rewound_to: None, ..restart })
            }
            Some(restart) if restart.rewound_to == Some(thread.address) => Some(restart),
            restart => self.returned(tid, thread, restart, &mut orders),
        };
        if let Some(rewound) = restart.take_if(|_| !thread.is_entering) {
            match (thread.would_wake)().then_some(EINTR).or(rewound.overdue_result(thread.now_ns)) {
                Some(result) => orders.push(Order::Return(result)),
                None => restart = Some(rewound),
            }
        }
        // Any stop consumes a pending `PTRACE_INTERRUPT`.
        self.restarts.extend(restart.map(|own| (tid, Restart { is_being_ended: false, ..own })));
        orders
    }

    /// Handles a return from a syscall. The result is `Some` if the syscall is to be restarted.
    fn returned(
        &mut self,
        tid: u32,
        thread: &StoppedThread,
        restart: Option<Restart>,
        orders: &mut Vec<Order>,
    ) -> Option<Restart> {
        let entered = self.entered.remove(&tid);
        let Return { number, arguments, result } = (thread.returning)()?;
        if result != EINTR || !is_never_restarted(number) {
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
        let begin = || Some(Restart::of(entered.or(unseen)?, thread, orders));
        let Some(restart) = restart.or_else(begin) else {
            orders.push(Order::Warn(NOT_RESTARTED));
            return None;
        };
        orders.push(Order::Rewind { number, first_argument: restart.call.arguments[0] });
        Some(Restart { rewound_to: Some(thread.address - CALL_BYTES), ..restart })
    }
}

impl Restart {
    fn of(call: Call, thread: &StoppedThread, orders: &mut Vec<Order>) -> Self {
        let timeout = (thread.timeout_of)(&call);
        let may_run_long = matches!(
            (&timeout, call.start_ns),
            (Timeout::Unknown, _) | (Timeout::After { .. }, None)
        );
        orders.extend(may_run_long.then_some(Order::Warn(DEADLINE_UNKNOWN)));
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

    fn interrupt_wait(
        repeats: &mut Repeats,
        stop: Stop,
        now_ns: u64,
        is_caught: bool,
    ) -> Vec<Order> {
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
    fn a_wait_that_ptrace_interrupted_is_restarted_with_its_original_deadline() {
        let mut repeats = waiting();
        for now_ns in [30, 60] {
            assert_eq!(
                interrupt_wait(&mut repeats, Stop::Signal(libc::SIGCHLD), now_ns, false),
                [REWIND]
            );
            assert_eq!(repeats.next_deadline_ns(), Some(100));
        }
        assert_eq!([99, 100, 101].map(|now_ns| repeats.take_overdue(now_ns).len()), [0, 1, 0]);
        assert_eq!(
            interrupt_wait(&mut repeats, Stop::Interrupted, 101, false),
            [REWIND, Order::Return(0)]
        );
        assert!(!repeats.is_restarting(1));
    }

    #[test]
    fn a_wait_that_a_handler_or_job_control_interrupted_is_not_restarted() {
        assert_eq!(interrupt_wait(&mut waiting(), Stop::Signal(libc::SIGINT), 30, true), []);
        let mut suspended = waiting();
        suspended.note_stop(1, Stop::Suspended);
        assert_eq!(interrupt_wait(&mut suspended, Stop::Signal(libc::SIGCONT), 30, false), []);
    }
}
