//! Getting a CPU at once, on a machine whose every CPU an engine keeps busy.

const SHORTEST_SLICE_NS: u64 = 100_000;
const HIGHEST_PRIORITY: i32 = -20;

/// Lets the calling thread, which must run only in short bursts, go before others when it wakes.
/// Anyone may ask for a short slice, which counts from Linux 6.12; a priority needs root.
pub fn hasten_this_thread() {
    // SAFETY: the attributes are plain numbers, and the calls change only how this thread is run.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        attributes.sched_runtime = SHORTEST_SLICE_NS;
        libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        libc::setpriority(libc::PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    }
}
