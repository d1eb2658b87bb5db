//! The kernel's own accounting of the target, against which the events are checked.

use std::path::Path;

use faultscope_sys::proc;
use faultscope_trace::Rusage;
use procfs::{FromRead, process::Stat};

const BLOCK_BYTES: u64 = 512;

pub fn from_wait(usage: &libc::rusage) -> Rusage {
    let ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    let has_io_accounting = Path::new("/proc/self/io").exists();
    Rusage {
        major_faults: usage.ru_majflt as u64,
        minor_faults: usage.ru_minflt as u64,
        read_bytes: has_io_accounting.then_some(usage.ru_inblock as u64 * BLOCK_BYTES),
        max_rss_bytes: usage.ru_maxrss as u64 * 1024,
        user_ns: ns(usage.ru_utime),
        system_ns: ns(usage.ru_stime),
    }
}

/// The same figures for a process that is still running.
pub fn of_running(pid: u32) -> Option<Rusage> {
    let stat = Stat::from_read(proc::text(pid, "stat").ok()?.as_bytes()).ok()?;
    let ns = |own: u64, children: i64| {
        (own + children as u64) * (1_000_000_000 / procfs::ticks_per_second())
    };
    let io = proc::text(pid, "io").unwrap_or_default();
    Some(Rusage {
        major_faults: stat.majflt + stat.cmajflt,
        minor_faults: stat.minflt + stat.cminflt,
        read_bytes: proc::field(&io, "read_bytes").and_then(|bytes| bytes.parse().ok()),
        max_rss_bytes: u64::from(proc::status_number(pid, "VmHWM")?) * 1024,
        user_ns: ns(stat.utime, stat.cutime),
        system_ns: ns(stat.stime, stat.cstime),
    })
}

/// The difference between two readings. The peak RSS remains that of the process's whole life.
pub fn since(start: &Rusage, end: &Rusage) -> Rusage {
    Rusage {
        major_faults: end.major_faults.saturating_sub(start.major_faults),
        minor_faults: end.minor_faults.saturating_sub(start.minor_faults),
        read_bytes: end
            .read_bytes
            .zip(start.read_bytes)
            .map(|(end, start)| end.saturating_sub(start)),
        max_rss_bytes: end.max_rss_bytes,
        user_ns: end.user_ns.saturating_sub(start.user_ns),
        system_ns: end.system_ns.saturating_sub(start.system_ns),
    }
}
