//! Getting a CPU at once, on a machine whose every CPU an engine keeps busy.

use nix::{
    errno::Errno,
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};

const SHORTEST_SLICE_NS: u64 = 100_000;
const HIGHEST_PRIORITY: i32 = -20;
/// Above the few real-time threads that an app has, such as for sound.
const REAL_TIME_PRIORITY: i32 = 50;

/// Pins the calling thread to a CPU as `SCHED_FIFO`, so it preempts ordinary threads on waking.
pub fn take_precedence_on(cpu: u32) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu as usize)?;
    sched_setaffinity(Pid::from_raw(0), &only)?;
    // SAFETY: the call only reads the priority. musl's wrapper for it always fails.
    let result = unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &REAL_TIME_PRIORITY)
    };
    Errno::result(result).map(drop)
}

/// Makes the scheduler favour the calling thread when it wakes, so that thread must not run for
/// long. Anyone may ask for a short slice, which Linux honours from 6.12; the priority needs root.
pub fn hasten_this_thread() {
    hasten(0);
}

/// The same for another thread of this user.
pub fn hasten(tid: u32) {
    // SAFETY: the attributes are plain numbers, and the calls change only how the thread is run.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.sched_nice = libc::getpriority(libc::PRIO_PROCESS, tid);
        attributes.sched_runtime = SHORTEST_SLICE_NS;
        libc::syscall(libc::SYS_sched_setattr, tid, &attributes, 0);
        libc::setpriority(libc::PRIO_PROCESS, tid, HIGHEST_PRIORITY);
    }
}
