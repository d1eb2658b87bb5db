//! The filters that the kernel programs apply, set through shared memory.

use std::{
    fs::Metadata,
    io,
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
};

use anyhow::{Result, bail};
use aya::maps::Map;
use faultscope_ebpf::control::{
    ANY_DEVICE, Control, DESCRIPTOR_SLOTS, LEAST_NOTABLE_BYTES, process_bit, when,
};
use faultscope_trace::FileId;
use memmap2::{MmapOptions, MmapRaw};

use crate::backend::{CacheKey, calls};

/// The memory that the kernel programs share with faultscope.
#[derive(Clone)]
pub struct SharedControl(Arc<MmapRaw>);

impl SharedControl {
    pub fn get(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and large enough, and `Control` is made of words for
        // which any value is valid and which may change at any time.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

pub struct Filters {
    pub shared: SharedControl,
    watched_descriptors: Vec<i32>,
}

impl Filters {
    pub(super) fn map(map: Map) -> Result<Self> {
        let Map::Array(array) = map else { bail!("the control map is not an array") };
        let memory =
            MmapOptions::new().len(size_of::<Control>()).map_raw(array.fd().as_fd().as_raw_fd())?;
        let filters =
            Self { shared: SharedControl(memory.into()), watched_descriptors: Vec::new() };
        filters.control().least_model_bytes.set(LEAST_NOTABLE_BYTES);
        filters.begin_span();
        Ok(filters)
    }

    fn control(&self) -> &Control {
        self.shared.get()
    }

    pub fn watch_calls(&self) {
        for &(number, report_when, hold_when) in calls::RULES {
            let rule = &self.control().syscalls[number as usize];
            rule.report_when.set(report_when);
            rule.hold_when.set(hold_when);
        }
        self.control().announces_threads.set(1);
    }

    pub fn watches_calls(&self) -> bool {
        self.control().announces_threads.get() != 0
    }

    pub fn hold_after_unmap(&self, holds: bool) {
        let rule = &self.control().syscalls[libc::SYS_munmap as usize];
        rule.hold_when.set(if holds { when::ALWAYS } else { when::NEVER });
    }

    pub fn begin_span(&self) {
        self.control().span.set(self.control().span.get() + 1);
    }

    pub fn watch_process(&self, pid: u32, watched: bool) {
        let (word, bit) = process_bit(pid);
        let word = &self.control().processes[word];
        // The kernel programs set bits in this word too, which a needless write could undo.
        if (word.get() & bit != 0) != watched {
            word.set(word.get() ^ bit);
        }
    }

    pub(super) fn watch_file(&self, id: FileId, key: CacheKey, size_bytes: u64) -> io::Result<()> {
        let least_bytes = &self.control().least_model_bytes;
        least_bytes.set(least_bytes.get().min(size_bytes));
        let slot = self.control().slots_of(key.inode).find(|slot| slot.number.get() == 0);
        let slot = slot.ok_or_else(|| io::Error::other("too many files have inodes like its"))?;
        slot.inode.set(key.inode);
        slot.device.set(key.device.map_or(ANY_DEVICE, u64::from));
        fence(Ordering::Release);
        slot.number.set(u64::from(id) + 1);
        self.control().watches_files.set(1);
        Ok(())
    }

    pub(super) fn want_stacks(&self) {
        self.control().wants_stacks.set(1);
    }

    pub(super) fn watch_no_files(&self) {
        self.control().watches_files.set(0);
    }

    pub fn set_descriptors(&mut self, fds: &[i32]) {
        let slots: Vec<_> = fds.iter().map(|fd| fd % DESCRIPTOR_SLOTS as i32).collect();
        // A slot that stays watched is never cleared, since other threads are running.
        for slot in self.watched_descriptors.iter().chain(&slots) {
            self.control().descriptors[*slot as usize].set(slots.contains(slot).into());
        }
        self.watched_descriptors = slots;
        self.note_use();
    }

    pub fn set_model_addresses(&self, addresses: Range<u64>) {
        self.control().models_start.set(addresses.start);
        self.control().models_end.set(addresses.end);
        self.note_use();
    }

    fn note_use(&self) {
        let is_any = !self.watched_descriptors.is_empty() || self.control().models_end.get() != 0;
        self.control().are_models_in_use.set(is_any.into());
    }

    pub fn ignore_code(&self, code: &Metadata) {
        let (slot, key) = self.control().plain_code_slot(code.ino(), code.len());
        slot.set(key);
    }
}
