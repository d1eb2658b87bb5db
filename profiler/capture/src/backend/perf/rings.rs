//! One perf ring per CPU, as large as the limit on locked memory allows.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use faultscope_sys::perf_event::{Event, PerfEvent, Record, Ring};
use nix::{
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    unistd::{SysconfVar, sysconf},
};

const MAX_TOTAL_BYTES: usize = 8 << 20;
const MIN_RING_BYTES: usize = 16 << 10;
const RESERVED_BYTES: [usize; 2] = [2 << 20, 256 << 10];

fn cpus() -> io::Result<u32> {
    Ok(sysconf(SysconfVar::_NPROCESSORS_CONF)?.unwrap_or(1) as u32)
}

pub struct Rings {
    rings: Vec<(u32, PerfEvent, Ring)>,
    wakeups: Epoll,
}

impl Rings {
    /// For faults, which come in bursts.
    pub fn open() -> io::Result<Self> {
        let bytes = (MAX_TOTAL_BYTES / cpus()?.next_power_of_two() as usize).max(512 << 10);
        Self::up_to(bytes, &RESERVED_BYTES)
    }

    /// Leaves the first of `reserves` that the limit allows to the rings that are made later.
    pub fn up_to(mut bytes: usize, reserves: &[usize]) -> io::Result<Self> {
        let reserve_holder = Event::dummy().on_own_thread()?;
        let _reserve = reserves.iter().find_map(|&bytes| reserve_holder.ring(bytes).ok());
        loop {
            match Self::of_size(bytes, bytes / 4) {
                Err(_) if bytes > MIN_RING_BYTES => bytes /= 2,
                result => return result,
            }
        }
    }

    pub fn of_size(bytes: usize, waking_bytes: usize) -> io::Result<Self> {
        let (mut rings, wakeups) = (Vec::new(), Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        for cpu in 0..cpus()? {
            // An event of our own holds the ring, since the target's threads may end at any time.
            let holder = match Event::dummy().stamped().waking_at(waking_bytes).on_cpu(Some(0), cpu)
            {
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                opened => opened?,
            };
            let ring = holder.ring(bytes)?;
            wakeups.add(&holder, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            rings.push((cpu, holder, ring));
        }
        Ok(Self { rings, wakeups })
    }

    pub fn outputs(&self) -> impl Iterator<Item = (u32, &PerfEvent)> {
        self.rings.iter().map(|(cpu, holder, _)| (*cpu, holder))
    }

    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.0.as_fd()
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        self.rings.iter_mut().for_each(|(_, _, ring)| _ = ring.drain(&mut visit));
    }
}
