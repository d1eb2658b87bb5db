//! Decides which tracees stop at their syscalls, where no kernel program reports them.
//!
//! Each syscall costs two stops. A compute thread makes only scheduling calls, thousands a second,
//! so such a thread is released from these stops until the next phase begins. The thread that calls
//! the engine computes too, but will also unmap the model, so it is released only until the end of
//! each step.

use std::collections::{HashMap, HashSet};

use faultscope_sys::ptrace::Until;

const SCHEDULING_CALLS: [libc::c_long; 2] = [libc::SYS_futex, libc::SYS_sched_yield];
const WRITING_CALLS: [libc::c_long; 2] = [libc::SYS_write, libc::SYS_writev];
const SCHEDULING_CALLS_BEFORE_RELEASE: u32 = 32;

/// A call that has not returned yet.
pub struct EnteredCall {
    pub start_ns: u64,
    pub number: u64,
    pub arguments: [u64; 6],
}

/// What is known of a thread's program when the thread enters a call.
#[derive(Clone, Copy, Default)]
pub struct CallContext {
    pub is_past_loading: bool,
    /// A program that announces the end of its work may have any of its threads released.
    pub hears_markers: bool,
    /// The thread is in a step, and will be held when that returns.
    pub is_in_step: bool,
}

pub struct Resume {
    pub until: Until,
    /// The thread's calls go unseen until something stops it again.
    pub has_gap: bool,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    entered: Option<EnteredCall>,
    scheduling_calls: u32,
    /// Its last call, scheduling aside, was a write.
    is_writer: bool,
    /// The thread runs without syscall stops.
    is_released: bool,
    /// The thread has opened or mapped a model, so it is likely to be the one that unmaps it.
    handles_models: bool,
    work_in_steps: WorkInSteps,
    /// Like `is_released`, but only until the present step returns.
    is_released_for_step: bool,
}

/// What a thread has been seen to do inside steps.
#[derive(Clone, Copy, Default, PartialEq)]
enum WorkInSteps {
    #[default]
    Unknown,
    Computes,
    ReadsModels,
}

#[derive(Default)]
pub struct SyscallStops {
    threads: HashMap<u32, Thread>,
    /// The processes in which a thread ran briefly without syscall stops since the last boundary.
    briefly_unseen: HashSet<u32>,
}

impl SyscallStops {
    pub fn add_thread(&mut self, pid: u32, tid: u32) {
        self.threads.insert(tid, Thread { pid, ..Thread::default() });
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.briefly_unseen.remove(&pid);
    }

    pub fn note_model_use(&mut self, tid: u32) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.handles_models = true;
        }
    }

    pub fn note_read_in_step(&mut self, tid: u32) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.work_in_steps = WorkInSteps::ReadsModels;
        }
    }

    /// How to resume a tracee. `is_restarting` means that the exit of its syscall must be seen, and
    /// `owes_step` that it must first single-step past an arm64 breakpoint.
    pub fn resume(
        &mut self,
        tid: u32,
        is_in_step: bool,
        is_restarting: bool,
        owes_step: bool,
    ) -> Resume {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.is_released_for_step &= is_in_step;
        }
        let stops_at_calls = self.should_stop(tid) || is_restarting;
        let until = match () {
            () if owes_step => Until::OwedStep,
            () if stops_at_calls => Until::NextSyscall,
            () => Until::NextEvent,
        };
        // A thread cannot be both single-stepped and stopped at its calls.
        let has_gap = owes_step && stops_at_calls;
        self.briefly_unseen.extend(self.threads.get(&tid).filter(|_| has_gap).map(|own| own.pid));
        Resume { until, has_gap }
    }

    pub fn should_stop(&self, tid: u32) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| !thread.is_released && !thread.is_released_for_step)
    }

    /// The threads of the process whose stops may have delayed their output.
    pub fn writers(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.threads
            .iter()
            .filter(move |(_, thread)| thread.pid == pid && thread.is_writer && !thread.is_released)
            .map(|(&tid, _)| tid)
    }

    pub fn enter(&mut self, tid: u32, call: EnteredCall, context: CallContext) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let CallContext { is_past_loading, hears_markers, is_in_step } = context;
        let schedules = SCHEDULING_CALLS.contains(&(call.number as libc::c_long));
        thread.scheduling_calls =
            if schedules { thread.scheduling_calls.saturating_add(1) } else { 0 };
        if !schedules {
            thread.is_writer = WRITING_CALLS.contains(&(call.number as libc::c_long));
        }
        let only_schedules = thread.scheduling_calls >= SCHEDULING_CALLS_BEFORE_RELEASE;
        thread.is_released =
            only_schedules && is_past_loading && (hears_markers || is_worker(tid, thread));
        if only_schedules && is_in_step && thread.work_in_steps == WorkInSteps::Unknown {
            thread.work_in_steps = WorkInSteps::Computes;
        }
        thread.is_released_for_step =
            schedules && is_in_step && thread.work_in_steps == WorkInSteps::Computes;
        if thread.is_released_for_step {
            self.briefly_unseen.insert(thread.pid);
        }
        thread.entered = (!schedules).then_some(call);
    }

    /// The call from which the thread has returned, if it is one to follow.
    pub fn leave(&mut self, tid: u32) -> Option<EnteredCall> {
        self.threads.get_mut(&tid)?.entered.take()
    }

    /// Whether the process may have mapped or unmapped a model unseen.
    pub fn has_unseen_calls(&self, pid: u32) -> bool {
        self.briefly_unseen.contains(&pid)
            || self.threads.values().any(|thread| thread.pid == pid && thread.is_released)
    }

    /// Ends every release. Returns the threads to interrupt, so that their syscall stops resume.
    pub fn recall_all(&mut self) -> Vec<u32> {
        self.briefly_unseen.clear();
        for thread in self.threads.values_mut() {
            // The next phase may read what this one did not.
            if thread.work_in_steps == WorkInSteps::Computes {
                thread.work_in_steps = WorkInSteps::Unknown;
            }
        }
        let released = self.threads.iter_mut().filter(|(_, thread)| thread.is_released);
        let recalled = released.map(|(&tid, thread)| {
            (thread.is_released, thread.scheduling_calls) = (false, 0);
            tid
        });
        recalled.collect()
    }
}

fn is_worker(tid: u32, thread: &Thread) -> bool {
    tid != thread.pid && !thread.handles_models
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_worker_that_does_nothing_but_schedule_is_released() {
        let mut stops = SyscallStops::default();
        (1..=4).for_each(|tid| stops.add_thread(1, tid));
        stops.note_model_use(3);
        for round in 0..SCHEDULING_CALLS_BEFORE_RELEASE {
            for tid in 1..=4 {
                let number = if (tid, round) == (4, 9) { libc::SYS_read } else { libc::SYS_futex };
                let call = EnteredCall { start_ns: 0, number: number as u64, arguments: [0; 6] };
                stops.enter(
                    tid,
                    call,
                    CallContext { is_past_loading: true, ..CallContext::default() },
                );
            }
        }
        assert_eq!([1, 2, 3, 4].map(|tid| stops.should_stop(tid)), [true, false, true, true]);
        assert!(stops.has_unseen_calls(1));
        assert_eq!(stops.recall_all(), [2]);
        assert!(stops.should_stop(2) && !stops.has_unseen_calls(1));
    }

    #[test]
    fn the_thread_that_steps_is_released_within_steps_unless_it_reads_there() {
        let mut stops = SyscallStops::default();
        let call_in_step = |stops: &mut SyscallStops, tid, number| {
            let call = EnteredCall { start_ns: 0, number: number as u64, arguments: [0; 6] };
            stops.enter(tid, call, CallContext { is_in_step: true, ..CallContext::default() });
            stops.should_stop(tid)
        };
        (1..=2).for_each(|tid| stops.add_thread(tid, tid));
        stops.note_read_in_step(2);
        for round in 1..=SCHEDULING_CALLS_BEFORE_RELEASE {
            let stopping = [1, 2].map(|tid| call_in_step(&mut stops, tid, libc::SYS_futex));
            assert_eq!(stopping, [round < SCHEDULING_CALLS_BEFORE_RELEASE, true]);
        }
        assert!(matches!(stops.resume(1, true, false, false).until, Until::NextEvent));
        assert!(matches!(stops.resume(1, false, false, false).until, Until::NextSyscall));
        assert!(stops.resume(2, true, false, true).has_gap && stops.has_unseen_calls(2));
        assert!(stops.should_stop(1) && stops.has_unseen_calls(1));
        assert!(call_in_step(&mut stops, 1, libc::SYS_mmap));
        assert!(!call_in_step(&mut stops, 1, libc::SYS_futex));
    }
}
