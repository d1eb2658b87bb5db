//! `--working-set pages`: empties the model mappings at each boundary, so that what is mapped at
//! the next one is what was used.

use std::{collections::HashSet, time::Duration};

use faultscope_sys::{
    clock::now_ns,
    injection::{self, BorrowedThread, Failure},
    proc,
    ptrace::{self, Change, Stop},
};
use faultscope_trace::Fact;
use nix::errno::Errno;

use super::{Sampler, droppable::Droppable};
use crate::{
    contact::{Tether, waits},
    process_table::ProcessTable,
    recorder::Recorder,
    scene::Scene,
};

/// How often to check whether a marker's sender has blocked. The pauses grow linearly.
const SETTLING_TRIES: u32 = 200;
const SETTLING_PAUSE: Duration = Duration::from_micros(5);
/// The kernel restarts these syscalls after a stop, so the thread does not notice it.
const RESTARTING_CALLS: [libc::c_long; 7] = [
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_accept4,
];

/// What a stop does to a thread that will not notice it, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Disturbance {
    None,
    DelaysAWait,
    DelaysWork,
}

pub struct Emptier {
    is_on: bool,
    /// The processes whose model mappings are to be emptied at the next stop that allows it.
    wanted: HashSet<u32>,
}

impl Emptier {
    pub fn new(is_on: bool, recorder: &mut Recorder) -> Self {
        if is_on {
            recorder.fact(Fact::SamplesPages);
            let effect =
                "--working-set pages maps each page anew in each phase, which adds minor faults";
            recorder.warn(effect.to_owned());
        }
        Self { is_on, wanted: HashSet::new() }
    }

    /// Schedules emptying for a process in which a thread is about to stop.
    pub fn want(&mut self, pid: u32) {
        self.wanted.extend(self.is_on.then_some(pid));
    }

    /// Asks a thread of each process to stop, unless one is stopping anyway.
    pub fn want_all(
        &mut self,
        Tether { contact, holds, .. }: &Tether,
        Scene { table, recorder, .. }: &mut Scene,
    ) {
        if !self.is_on {
            return;
        }
        if !contact.is_following() {
            return not_emptied("that needs ptrace", recorder);
        }
        for pid in table.pids_with_models() {
            if !table.running_threads(pid).any(|tid| holds.is_held(tid)) {
                let Some(tid) = least_disturbed_thread(pid, table) else {
                    self.wanted.remove(&pid);
                    not_emptied("no thread could be stopped without its noticing", recorder);
                    continue;
                };
                ptrace::interrupt(tid);
            }
            self.wanted.insert(pid);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn give_up(&mut self, recorder: &mut Recorder) {
        self.wanted.clear();
        not_emptied("no thread came to a stop", recorder);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.wanted.remove(&pid);
    }

    pub fn stop(&mut self) {
        self.is_on = false;
        self.wanted.clear();
    }

    /// Returns the thread's new state, if it is no longer at `stop`.
    pub fn empty_if_wanted(
        &mut self,
        (tid, stop): (u32, Stop),
        sampler: &Sampler,
        Tether { holds, waits, .. }: &mut Tether,
        Scene { table, recorder, .. }: &mut Scene,
    ) -> Option<Change> {
        let pid = table.pid_of(tid).filter(|pid| self.wanted.contains(pid))?;
        if !matches!(stop, Stop::Hold | Stop::Interrupted) {
            // Any stop consumes a pending `PTRACE_INTERRUPT`.
            if matches!(stop, Stop::Syscall | Stop::Signal(_) | Stop::Made { .. } | Stop::Other) {
                ptrace::interrupt(tid);
            }
            return None;
        }
        self.wanted.remove(&pid);
        let since_ns = now_ns();
        let mappings = if stop == Stop::Interrupted && !injection::is_safe_between_calls(tid) {
            // The thread has run on since it was chosen.
            Err("the thread was stopped in the middle of its work")
        } else if table.running_threads(pid).any(|tid| sampler.is_unmapping(tid)) {
            Err("a model was being unmapped")
        } else {
            Droppable::of(pid, tid, table, waits)
        };
        let mappings = mappings.inspect_err(|reason| not_emptied(reason, recorder)).ok()?;
        let mut emptied = 0;
        let outcome = BorrowedThread::of(tid).and_then(|mut thread| {
            mappings.parts.iter().try_for_each(|addresses| {
                let (length, advice) =
                    (addresses.end - addresses.start, libc::MADV_DONTNEED as u64);
                thread.call(libc::SYS_madvise, [addresses.start, length, advice, 0, 0, 0])?;
                emptied += 1;
                Ok(())
            })
        });
        for extent in
            mappings.emptied_by(emptied).flat_map(|addresses| table.extents(pid, addresses))
        {
            recorder.fact(Fact::Dropped(extent));
        }
        holds.add(since_ns..now_ns());
        let reason = match outcome.err()? {
            Failure::Error(Errno::EINVAL) => "it is locked in memory",
            Failure::Error(error) => error.desc(),
            Failure::Unfit(reason) => reason,
            Failure::Diverted(change) => {
                self.wanted.insert(pid);
                return Some(*change);
            }
        };
        not_emptied(reason, recorder);
        None
    }
}

fn not_emptied(reason: &str, recorder: &mut Recorder) {
    let reason = format!("the model's mappings could not be emptied: {reason}");
    recorder.warn(format!("--working-set pages: {reason}"));
    recorder.fact(Fact::NotDropped { reason });
}

fn least_disturbed_thread(pid: u32, table: &ProcessTable) -> Option<u32> {
    (0..SETTLING_TRIES).find_map(|attempt| {
        std::thread::sleep(SETTLING_PAUSE * attempt);
        let stoppable = table.running_threads(pid).filter_map(|tid| Some((disturbance(tid)?, tid)));
        stoppable.min().map(|(_, tid)| tid)
    })
}

/// `None` if the thread could notice a stop. On arm64 the injected syscall would reset a wait's
/// timeout, and would clear the vector registers of a thread that is computing.
fn disturbance(tid: u32) -> Option<Disturbance> {
    let state = proc::text(tid, "syscall").ok()?;
    let mut words = state.split_whitespace();
    let on_x86 = |disturbance| cfg!(target_arch = "x86_64").then_some(disturbance);
    match words.next()?.parse::<libc::c_long>() {
        Ok(number) if RESTARTING_CALLS.contains(&number) => Some(Disturbance::None),
        Ok(libc::SYS_futex) if words.nth(3) == Some("0x0") => Some(Disturbance::None),
        Ok(libc::SYS_futex | libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => {
            on_x86(Disturbance::DelaysAWait)
        }
        Ok(number) if waits::is_never_restarted(number as u64) => Some(Disturbance::DelaysAWait),
        #[cfg(target_arch = "x86_64")]
        Ok(libc::SYS_poll | libc::SYS_select) => Some(Disturbance::DelaysAWait),
        // A thread that is already in a ptrace stop has no syscall to interrupt.
        Ok(0..) => proc::text(tid, "status")
            .ok()?
            .contains("tracing stop")
            .then_some(Disturbance::DelaysAWait),
        _ => on_x86(Disturbance::DelaysWork),
    }
}
