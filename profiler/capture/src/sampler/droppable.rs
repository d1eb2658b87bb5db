//! The parts of a process's model mappings that can be emptied without changing what it computes.
//!
//! A page of a private mapping that was written exists nowhere else. Such pages are left mapped,
//! and every thread is stopped meanwhile, so that no page is written after it was checked.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use faultscope_sys::proc;
use procfs::process::{MMPermissions, MemoryMap};
use rangemap::RangeSet;

use super::page_tables;
use crate::{contact::waits::Waits, process_table::ProcessTable};

const GONE: &str = "the process was ending";
/// Each part costs one injected `madvise`.
const MAX_PARTS_OF_MAPPING: usize = 4096;
/// How long to wait for a thread to stop, which it cannot do during I/O.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
const STOP_PAUSE: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Droppable {
    pub parts: Vec<Range<u64>>,
    /// Each mapping, with the number of parts up to its last.
    mappings: Vec<(Range<u64>, usize)>,
}

impl Droppable {
    /// `tid` is stopped. The other threads may be too afterwards, until their stops are handled.
    pub fn of(
        pid: u32,
        tid: u32,
        table: &ProcessTable,
        waits: &mut Waits,
    ) -> Result<Self, &'static str> {
        if proc::status_number(tid, "Seccomp") == Some(libc::SECCOMP_MODE_STRICT) {
            return Err("the process may make no system call");
        }
        let space = table.space(pid).ok_or(GONE)?;
        let maps = proc::memory_maps(tid).map_err(|_| GONE)?;
        let of_models = |map: &&MemoryMap| map.inode != 0 && space.place(map.address.0).is_some();
        let may_be_written = MMPermissions::PRIVATE | MMPermissions::WRITE;
        if maps.iter().filter(of_models).any(|map| map.perms.contains(may_be_written)) {
            stop_all_threads(pid, waits)?;
        }
        let maps = proc::detailed_maps(tid, |start| space.place(start).is_some());
        let mut found = Self::default();
        for map in maps.map_err(|_| GONE)?.iter().filter(of_models) {
            found.parts.extend(unwritten_parts(tid, map)?);
            found.mappings.push((proc::range_of(map), found.parts.len()));
        }
        Ok(found)
    }

    /// The mappings that hold none of their file's pages once this many parts are dropped.
    pub fn emptied_by(&self, parts: usize) -> impl Iterator<Item = &Range<u64>> {
        let emptied = self.mappings.iter().filter(move |&&(_, needed)| needed <= parts);
        emptied.map(|(addresses, _)| addresses)
    }
}

fn unwritten_parts(tid: u32, map: &MemoryMap) -> Result<Vec<Range<u64>>, &'static str> {
    let addresses = proc::range_of(map);
    let written = match page_tables::was_written(map) {
        true => page_tables::written_addresses(tid, addresses.clone()).map_err(|_| GONE)?,
        false => RangeSet::new(),
    };
    let parts = Vec::from_iter(written.gaps(&addresses));
    match parts.len() {
        0..=MAX_PARTS_OF_MAPPING => Ok(parts),
        _ => Err("a private mapping was written to in too many places"),
    }
}

fn stop_all_threads(pid: u32, waits: &mut Waits) -> Result<(), &'static str> {
    let (deadline, mut asked) = (Instant::now() + STOP_TIMEOUT, Vec::new());
    loop {
        let mut running = proc::numbers(pid, "task");
        running.retain(|&tid| can_run(tid));
        if running.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err("a thread that could write to a private mapping did not stop");
        }
        running.retain(|tid| !asked.contains(tid));
        running.iter().for_each(|&tid| waits.interrupt(tid));
        asked.extend(running);
        std::thread::sleep(STOP_PAUSE);
    }
}

fn can_run(tid: u32) -> bool {
    let status = proc::text(tid, "status").unwrap_or_default();
    proc::field(&status, "State").is_some_and(|state| !state.starts_with(['t', 'Z', 'X']))
}
