//! The target's memory besides its models, and the machine's.

use faultscope_sys::{cgroup::Membership, proc};
use faultscope_trace::{Memory, RefusedLock, SystemMemory};
use nix::errno::Errno;
use procfs::{
    Current, FromRead, Meminfo,
    process::{LimitValue, Limits, Status},
};

/// The unit of the sizes in a task's status.
const KIB: u64 = 1 << 10;

/// The memory of the process that `tid` belongs to. `None` once that process has none left.
pub fn of_process(tid: u32) -> Option<Memory> {
    with_high_water(tid).map(|(memory, _)| memory)
}

/// Also returns the process's peak RSS.
pub fn with_high_water(tid: u32) -> Option<(Memory, u64)> {
    let status: Status = parse(tid, "status")?;
    let memory = Memory {
        anonymous_bytes: status.rssanon? * KIB,
        swapped_bytes: status.vmswap? * KIB,
        shared_bytes: status.rssshmem? * KIB,
        file_bytes: status.rssfile? * KIB,
        page_table_bytes: status.vmpte? * KIB,
        locked_bytes: status.vmlck? * KIB,
        device_bytes: None,
    };
    Some((memory, status.vmhwm? * KIB))
}

pub fn of_system() -> Option<SystemMemory> {
    let info = Meminfo::current().ok()?;
    Some(SystemMemory {
        total_bytes: info.mem_total,
        free_bytes: info.mem_free,
        available_bytes: info.mem_available?,
    })
}

/// The tightest limit on a process's cgroup or on one above it.
#[derive(Default)]
pub struct Limit(Membership);

impl Limit {
    pub fn memory(&mut self, tid: u32) -> Option<SystemMemory> {
        let (cgroup, limit) = self.0.cgroup(Some(tid), "memory")?.tightest_limit()?;
        Some(SystemMemory {
            total_bytes: limit,
            free_bytes: limit.saturating_sub(cgroup.charged_bytes()?),
            available_bytes: limit.saturating_sub(cgroup.unevictable_bytes()?),
        })
    }
}

/// Without a length, the whole address space was asked for.
pub fn refused_lock(tid: u32, length: Option<u64>, error: i32) -> RefusedLock {
    let mapped = || Some(parse::<Status>(tid, "status")?.vmsize? * KIB);
    RefusedLock {
        asked_bytes: length.or_else(mapped).unwrap_or(0),
        limit_bytes: lock_limit(tid),
        error: Errno::from_raw(error).desc().to_owned(),
        calls: None,
    }
}

fn lock_limit(tid: u32) -> Option<u64> {
    match parse::<Limits>(tid, "limits")?.max_locked_memory.soft_limit {
        LimitValue::Value(bytes) => Some(bytes),
        LimitValue::Unlimited => None,
    }
}

/// The text is read here because `procfs` would refuse a task name that is not UTF-8.
fn parse<T: FromRead>(tid: u32, entry: &str) -> Option<T> {
    T::from_read(proc::text(tid, entry).ok()?.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_may_have_any_bytes_in_its_name() {
        let named = std::thread::spawn(|| {
            std::fs::write("/proc/thread-self/comm", b"a\xff:\nb").unwrap();
            of_process(nix::unistd::gettid().as_raw() as u32)
        });
        assert!(named.join().unwrap().unwrap().anonymous_bytes > 0);
    }
}
