//! `--working-set pages`: empties the model mappings at each boundary, so that what is mapped at
//! the next one is what was used.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use procfs::process::MMPermissions;

use super::Session;
use crate::{
    capture::target::injection::{self, Outcome},
    sys::{
        clock::now_ns,
        proc,
        ptrace::{self, Change, Stop},
    },
    trace::Fact,
};

/// For a thread to reach the stop that was asked of it.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
const POLL_PAUSE: Duration = Duration::from_micros(50);
/// For the sender of a marker to settle down to wait for its answer.
const SETTLING_TRIES: usize = 200;
/// A thread that is stopped in one of these carries on without noticing.
const RESTARTING_CALLS: [libc::c_long; 7] = [
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_accept4,
];

impl Session {
    pub(super) fn empty_all_mappings(&mut self) {
        if !self.samples_pages {
            return;
        }
        if !self.follows {
            return self.not_emptied("that needs ptrace");
        }
        let mut is_stuck = false;
        for process in self.processes.values_mut().filter(|it| it.space.hull().is_some()) {
            process.wants_emptying = true;
            if !process.running.iter().any(|tid| self.holds.contains_key(tid)) {
                let calmest = |attempt| {
                    std::thread::sleep(POLL_PAUSE * attempt as u32 / 10);
                    process.running.iter().filter_map(|&tid| Some((calmness(tid)?, tid))).max()
                };
                let calm = (0..SETTLING_TRIES).find_map(calmest);
                process.wants_emptying = calm.inspect(|&(_, tid)| ptrace::interrupt(tid)).is_some();
                is_stuck |= !process.wants_emptying;
            }
        }
        if is_stuck {
            self.not_emptied("no thread could be stopped without its noticing");
        }
    }

    /// What populate mapped was not used yet. The thread is stopped after that call anyway.
    pub(super) fn empty_after_populate(&mut self, tid: u32) {
        let samples_pages = self.samples_pages;
        self.process_of(tid).into_iter().for_each(|it| it.wants_emptying |= samples_pages);
    }

    /// For a marker, whose sender goes on once it is answered.
    pub(super) fn wait_until_emptied(&mut self) {
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.root_end.is_none() && self.processes.values().any(|it| it.wants_emptying) {
            if Instant::now() > deadline {
                self.processes.values_mut().for_each(|process| process.wants_emptying = false);
                return self.not_emptied("no thread came to a stop");
            }
            std::thread::sleep(POLL_PAUSE);
            self.reap();
        }
    }

    pub(super) fn stop_emptying(&mut self) {
        self.samples_pages = false;
        self.processes.values_mut().for_each(|process| process.wants_emptying = false);
    }

    /// Gives what became of the thread, if it no longer stands at `stop`.
    pub(super) fn empty_if_wanted(&mut self, tid: u32, stop: Stop) -> Option<Change> {
        self.process_of(tid).filter(|process| process.wants_emptying)?;
        if !matches!(stop, Stop::Hold | Stop::Interrupted) {
            // Any stop uses up a request for one.
            if matches!(stop, Stop::Syscall | Stop::Signal(_) | Stop::Other) {
                ptrace::interrupt(tid);
            }
            return None;
        }
        if stop == Stop::Interrupted && !injection::is_safe_between_calls(tid) {
            // It has run on since it was chosen.
            self.process_of(tid)?.wants_emptying = false;
            self.not_emptied("the thread was stopped in the middle of its work");
            return None;
        }
        let since_ns = now_ns();
        self.process_of(tid)?.wants_emptying = false;
        let mappings =
            self.safe_mappings(tid).inspect_err(|reason| self.not_emptied(reason)).ok()?;
        let (emptied, outcome) = injection::drop_pages(tid, &mappings);
        let space = &self.process_of(tid)?.space;
        for extent in Vec::from_iter(mappings[..emptied].iter().flat_map(|it| space.extents(it))) {
            self.recorder.fact(Fact::Dropped(extent));
        }
        self.held_ns += now_ns() - since_ns;
        match outcome {
            Outcome::Done => None,
            Outcome::Failed(reason) => {
                self.not_emptied(&reason);
                None
            }
            Outcome::Diverted(change) => {
                self.process_of(tid)?.wants_emptying = true;
                Some(change)
            }
        }
    }

    /// The process's model mappings, unless emptying one could change what it computes.
    fn safe_mappings(&self, tid: u32) -> Result<Vec<Range<u64>>, &'static str> {
        const GONE: &str = "the process was ending";
        let pid = self.threads.get(&tid).ok_or(GONE)?.pid;
        if self.threads.values().any(|thread| thread.pid == pid && thread.unmap_sampled) {
            return Err("a model was being unmapped");
        }
        if proc::status_number(tid, "Seccomp") == Some(libc::SECCOMP_MODE_STRICT) {
            return Err("the process may make no system call");
        }
        let space = &self.processes.get(&pid).ok_or(GONE)?.space;
        let maps =
            proc::detailed_maps(tid, |start| space.place(start).is_some()).map_err(|_| GONE)?;
        let of_models = maps.iter().filter(|map| map.inode != 0);
        let checked = of_models.map(|map| {
            let has = |key| map.extension.map.get(key).is_some_and(|&bytes| bytes > 0);
            let may_differ = map.perms.contains(MMPermissions::PRIVATE | MMPermissions::WRITE);
            match may_differ || has("Anonymous") || has("Swap") {
                true => Err("a private mapping that can be written would lose its changes"),
                false => Ok(map.address.0..map.address.1),
            }
        });
        checked.collect()
    }

    fn not_emptied(&mut self, reason: &str) {
        let reason = format!("the model's mappings could not be emptied: {reason}");
        self.recorder.warn(format!("--working-set pages: {reason}"));
        self.recorder.fact(Fact::NotDropped { reason });
    }
}

/// How little a stop disturbs the thread; `None` if it could notice. On arm64 our call would start
/// a timed wait afresh, and would clear the vector registers of a thread that is computing.
fn calmness(tid: u32) -> Option<u8> {
    let state = proc::text(tid, "syscall").ok()?;
    let mut words = state.split_whitespace();
    let on_x86 = |calmness| cfg!(target_arch = "x86_64").then_some(calmness);
    match words.next()?.parse::<libc::c_long>() {
        Ok(number) if RESTARTING_CALLS.contains(&number) => Some(2),
        Ok(libc::SYS_futex) if words.nth(3) == Some("0x0") => Some(2),
        Ok(libc::SYS_futex | libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => on_x86(1),
        #[cfg(target_arch = "x86_64")]
        Ok(libc::SYS_poll | libc::SYS_select | libc::SYS_accept) => Some(1),
        // A thread that stands at a stop is in no call that could be broken off.
        Ok(0..) => proc::text(tid, "status").ok()?.contains("tracing stop").then_some(1),
        _ => on_x86(0),
    }
}
