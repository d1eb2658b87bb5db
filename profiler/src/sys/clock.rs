//! The clock that the kernel programs use too.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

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

fn read(clock: ClockId) -> u64 {
    Duration::from(clock_gettime(clock).expect("every Linux has this clock")).as_nanos() as u64
}
