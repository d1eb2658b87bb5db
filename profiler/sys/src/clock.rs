//! Clocks. `now_ns` reads the same one as the eBPF programs.

use std::time::Duration;

use nix::{
    time::{ClockId, clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};

pub fn now_ns() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

/// Unlike `now_ns`, this clock runs on while the machine is suspended.
pub fn since_boot_ns() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn since_epoch_ns() -> u64 {
    read(ClockId::CLOCK_REALTIME)
}

/// The CPU time of all of a process's threads, including exited ones. `None` once it is gone.
pub fn cpu_ns(pid: u32) -> Option<u64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock_gettime(clock).ok()?).as_nanos() as u64)
}

fn read(clock: ClockId) -> u64 {
    Duration::from(clock_gettime(clock).expect("every Linux has this clock")).as_nanos() as u64
}
