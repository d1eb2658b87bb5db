//! The clock that the kernel programs use too.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::trace::Clock;

pub fn now_ns() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

pub fn origin() -> Clock {
    Clock {
        monotonic_ns: now_ns(),
        boottime_ns: read(ClockId::CLOCK_BOOTTIME),
        realtime_ns: read(ClockId::CLOCK_REALTIME),
    }
}

fn read(clock: ClockId) -> u64 {
    Duration::from(clock_gettime(clock).expect("every Linux has this clock")).as_nanos() as u64
}
