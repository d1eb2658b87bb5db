//! Tells the RAM that a GPU holds from the rest of a process's memory, so that no byte counts twice.
//!
//! Drivers differ, also between releases, in which of the process's counters they raise. So that
//! is measured: a counter's excess over the pages that the page tables map is the driver's.

use std::{collections::HashMap, path::Path};

use faultscope_phases::Device;
use faultscope_sys::proc;
use faultscope_trace::Memory;
use procfs::process::{MMapPath, MemoryMap};

use super::{
    GpuUse,
    accounts::{self, Account},
};
use crate::{gauges::memory, probes::Caller};

/// Walking the page tables is slow, so it is done again only after the account has moved this far.
const NOTABLE_CHANGE_BYTES: u64 = 2 << 20;
/// Over less than this, other allocations could pass for the weights.
const MIN_CONCLUSIVE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct GpuMemory {
    pub usage: GpuUse,
    /// Keyed by pid, as is `overlaps`.
    uploads: HashMap<u32, Uploads>,
    overlaps: HashMap<u32, Overlap>,
}

/// The weights that a process has sent to a device.
struct Uploads {
    bytes: u64,
    own_bytes_at_first: u64,
    /// Whether the process's own memory grew with them. `None` until enough have been sent.
    stay_in_process: Option<bool>,
    /// The process has taken a step since, so its next upload is of another model.
    are_complete: bool,
}

/// How much of a driver's account is also in the process's own counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Overlap {
    account_bytes: u64,
    anonymous_bytes: u64,
    mapped_bytes: u64,
}

impl GpuMemory {
    /// The thread is about to send this many bytes of weights to a device.
    pub fn upload(&mut self, Caller { pid, tid }: Caller, bytes: u64) {
        self.usage.has_weights = true;
        let Some(own_bytes) = memory::of_process(tid).map(own_bytes) else { return };
        self.uploads.retain(|&owner, uploads| owner != pid || !uploads.are_complete);
        let uploads = self.uploads.entry(pid).or_insert(Uploads {
            bytes: 0,
            own_bytes_at_first: own_bytes,
            stay_in_process: None,
            are_complete: false,
        });
        let growth = own_bytes.saturating_sub(uploads.own_bytes_at_first);
        uploads.stay_in_process =
            (uploads.bytes >= MIN_CONCLUSIVE_BYTES).then_some(growth >= uploads.bytes / 4 * 3);
        uploads.bytes += bytes;
    }

    pub fn note_step(&mut self) {
        self.uploads.values_mut().for_each(|uploads| uploads.are_complete = true);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.uploads.remove(&pid);
        self.overlaps.remove(&pid);
    }

    pub fn device(&self) -> Device {
        let devices = self.uploads.values().map(|uploads| match uploads.stay_in_process {
            Some(true) => Device::Software,
            _ => Device::Hardware,
        });
        devices.max().unwrap_or_default()
    }

    /// Moves what the GPU holds out of the kernel's counters for the process, into `device_bytes`.
    pub fn separate(&mut self, Caller { pid, tid }: Caller, counted: Memory) -> Memory {
        let account =
            self.usage.may_compute().then(|| accounts::read(Path::new("/"), pid)).flatten();
        let in_process = self.uploads.get(&pid).filter(|own| own.stay_in_process == Some(true));
        let weights_bytes = in_process.map(|uploads| uploads.bytes);
        // A desktop may have a real GPU open, with a small account, and compute on a software one.
        match (account.filter(|account| Some(account.bytes) >= weights_bytes), weights_bytes) {
            (Some(account), _) => self.with_account(pid, tid, counted, account),
            (None, Some(bytes)) => with_weights_in_process(counted, bytes),
            (None, None) => Memory {
                device_bytes: None,
                ..with_weights_in_process(counted, self.undecided_bytes(pid, counted))
            },
        }
    }

    /// The growth that may yet prove to be a software device's first weights. Until then it counts
    /// nowhere, or it would be in the heap's peak as well as in the device's.
    pub fn undecided_bytes(&self, pid: u32, counted: Memory) -> u64 {
        let is_undecided = |own: &&Uploads| own.stay_in_process.is_none() && !own.are_complete;
        self.uploads.get(&pid).filter(is_undecided).map_or(0, |uploads| {
            own_bytes(counted).saturating_sub(uploads.own_bytes_at_first).min(uploads.bytes)
        })
    }

    fn with_account(&mut self, pid: u32, tid: u32, counted: Memory, account: Account) -> Memory {
        let overlap = self.overlaps.entry(pid).or_default();
        if overlap.account_bytes.abs_diff(account.bytes) >= NOTABLE_CHANGE_BYTES {
            // Without the overlap, the account could count bytes of the heap a second time.
            let Ok(maps) = proc::detailed_maps(tid, |_| true) else { return counted };
            *overlap = Overlap::of(account.bytes, counted, &maps);
        }
        let of_shared =
            if account.is_shmem { overlap.mapped_bytes.min(counted.shared_bytes) } else { 0 };
        Memory {
            anonymous_bytes: counted.anonymous_bytes.saturating_sub(overlap.anonymous_bytes),
            shared_bytes: counted.shared_bytes - of_shared,
            file_bytes: counted.file_bytes.saturating_sub(overlap.mapped_bytes - of_shared),
            device_bytes: Some(account.bytes),
            ..counted
        }
    }
}

impl Overlap {
    fn of(account_bytes: u64, counted: Memory, maps: &[MemoryMap]) -> Self {
        let ordinary = maps.iter().filter(|map| !is_of_driver(map));
        let sum = |key| ordinary.clone().filter_map(|map| map.extension.map.get(key)).sum::<u64>();
        let (anonymous, resident) = (sum("Anonymous"), sum("Rss"));
        let anonymous_bytes = counted.anonymous_bytes.saturating_sub(anonymous).min(account_bytes);
        let mapped =
            (counted.file_bytes + counted.shared_bytes).saturating_sub(resident - anonymous);
        let mapped_bytes = mapped.min(account_bytes - anonymous_bytes);
        Self { account_bytes, anonymous_bytes, mapped_bytes }
    }
}

fn is_of_driver(map: &MemoryMap) -> bool {
    let MMapPath::Path(path) = &map.pathname else { return false };
    let path = path.to_string_lossy();
    super::is_device(&path) || path.starts_with("/dmabuf") || path.starts_with("/i915")
}

/// A software driver keeps the device's memory in the heap or in a memfd. Only its weights can be
/// told from the rest.
fn with_weights_in_process(counted: Memory, weights_bytes: u64) -> Memory {
    let of_shared = weights_bytes.min(counted.shared_bytes);
    let of_heap = (weights_bytes - of_shared).min(counted.anonymous_bytes);
    Memory {
        anonymous_bytes: counted.anonymous_bytes - of_heap,
        shared_bytes: counted.shared_bytes - of_shared,
        device_bytes: Some(of_shared + of_heap),
        ..counted
    }
}

fn own_bytes(memory: Memory) -> u64 {
    memory.anonymous_bytes + memory.shared_bytes + memory.swapped_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The mebibytes of a 100 MiB account that are also in the heap's counter and in the files',
    /// for a process with 30 MiB of heap and 20 of code.
    fn overlap(anonymous: u64, file: u64, driver_mapping: &str) -> [u64; 2] {
        let smaps = format!(
            "1000-2000 rw-p 00000000 00:00 0 \nRss: 30720 kB\nAnonymous: 30720 kB\n\
             2000-3000 r-xp 00000000 08:01 5 /lib/engine.so\nRss: 20480 kB\nAnonymous: 0 kB\n\
             {driver_mapping}"
        );
        let maps = proc::entries_of(smaps.as_bytes(), |_| true).unwrap();
        let counted = Memory {
            anonymous_bytes: anonymous * MIB,
            file_bytes: file * MIB,
            ..Memory::default()
        };
        let overlap = Overlap::of(100 * MIB, counted, &maps);
        [overlap.anonymous_bytes / MIB, overlap.mapped_bytes / MIB]
    }

    #[test]
    fn whichever_counter_a_driver_raises_its_pages_are_found_there() {
        assert_eq!(overlap(30, 20, ""), [0, 0], "NvMap in older releases");
        assert_eq!(overlap(130, 20, ""), [100, 0], "NvMap in newer ones");
        assert_eq!(overlap(30, 120, ""), [0, 100], "Mali");
        let mapped = "3000-4000 rw-s 00000000 00:05 9 /dev/kgsl-3d0\nRss: 40960 kB\n";
        assert_eq!(overlap(30, 60, mapped), [0, 40], "kgsl");
    }
}
