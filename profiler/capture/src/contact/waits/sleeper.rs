//! Reads from /proc the syscall that a sleeping thread is in, and when it began.

use faultscope_sys::{clock::now_ns, proc};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::{Pid, gettid},
};
use procfs::{FromRead, process::Stat};

/// The number and the arguments of the call that the thread sleeps in.
pub fn call_of(tid: u32) -> Option<(u64, [u64; 6])> {
    let text = proc::text(tid, "syscall").ok()?;
    let mut words = text.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let arguments =
        words.take(6).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Some((number, arguments.collect::<Option<Vec<_>>>()?.try_into().ok()?))
}

/// When the thread last ran, on `CLOCK_MONOTONIC`. The scheduler has that time on a per-CPU clock,
/// so this thread migrates to the same CPU to read the clock's current value.
pub fn asleep_since_ns(tid: u32) -> Option<u64> {
    let own = Pid::from_raw(0);
    let (then_ms, allowed) = (last_ran_ms(tid)?, sched_getaffinity(own).ok()?);
    let stat = Stat::from_read(proc::text(tid, format_args!("task/{tid}/stat")).ok()?.as_bytes());
    let mut theirs = CpuSet::new();
    theirs.set(stat.ok()?.processor? as usize).ok()?;
    sched_setaffinity(own, &theirs).ok()?;
    // Reading a running thread's CPU clock updates its `se.exec_start`.
    let _ = nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    let (present_ms, present_ns) = (last_ran_ms(gettid().as_raw() as u32), now_ns());
    let _ = sched_setaffinity(own, &allowed);
    present_ns.checked_sub(((present_ms? - then_ms) * 1e6) as u64)
}

fn last_ran_ms(tid: u32) -> Option<f64> {
    let text = proc::text(tid, "sched").ok()?;
    let line = text.lines().find(|line| line.starts_with("se.exec_start"))?;
    line.rsplit(' ').next()?.parse().ok()
}
