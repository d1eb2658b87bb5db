//! Records how fast this machine's memory is, when the target is not using it.

use std::{thread, time::Duration};

use faultscope_sys::{
    clock::{cpu_ns, now_ns},
    memory_speed::{Gauge, cache_bytes},
};
use faultscope_trace::{Fact, MemorySpeed, MemorySpeeds, Signal};

const STILL_WORKING: &str = "the target was still working when the trace ended, so memory was not timed; end the trace while it is idle";
/// How long a target that runs on is watched first.
const WATCH_TIME: Duration = Duration::from_millis(30);
/// A target is idle if it uses less than this share of one CPU.
const IDLE_SHARE: f64 = 0.05;
/// More threads than this seldom read any faster.
const MAX_THREADS: usize = 16;

/// `survivors` are the target's processes that still run.
pub fn measure(survivors: &[u32]) -> Fact {
    let missing = |reason| Fact::Missing { signal: Signal::MemorySpeed, reason };
    measured(survivors).map_or_else(missing, Fact::MemorySpeeds)
}

fn measured(survivors: &[u32]) -> Result<MemorySpeeds, String> {
    if !survivors.is_empty() {
        while_idle(survivors, || thread::sleep(WATCH_TIME))?;
    }
    let failure = |error| format!("memory could not be timed: {error}");
    let gauge = Gauge::new().map_err(failure)?;
    let cpus = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let counts = (1..=cpus).filter(|&threads| threads <= 4 || threads % 2 == 0 || threads == cpus);
    let by_threads = counts.map(|threads| {
        let rounds = while_idle(survivors, || gauge.rounds(threads))?.map_err(failure)?;
        let [bytes_per_second, best_bytes_per_second] =
            [rounds.len() / 2, rounds.len() - 1].map(|round| rounds[round]);
        Ok(MemorySpeed { threads: threads as u32, bytes_per_second, best_bytes_per_second })
    });
    Ok(MemorySpeeds {
        by_threads: by_threads.collect::<Result<_, String>>()?,
        cache_bytes: cache_bytes(),
    })
}

/// Fails if the processes worked meanwhile.
fn while_idle<T>(pids: &[u32], act: impl FnOnce() -> T) -> Result<T, String> {
    let used_ns = || pids.iter().filter_map(|&pid| cpu_ns(pid)).sum::<u64>();
    let (began_ns, used_before_ns) = (now_ns(), used_ns());
    let result = act();
    let share = used_ns().saturating_sub(used_before_ns) as f64 / (now_ns() - began_ns) as f64;
    if share < IDLE_SHARE { Ok(result) } else { Err(STILL_WORKING.to_owned()) }
}
