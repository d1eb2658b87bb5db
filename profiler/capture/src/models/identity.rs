//! The device and inode by which the page-cache tracepoints name a file.
//!
//! The tracepoints give the superblock's device, which on btrfs differs from the one in `stat`. On
//! a stacked filesystem they name the underlying file, which no interface reveals. There, one page
//! is loaded and the key is read from the resulting tracepoint event.

use std::{
    fs::{self, File, Metadata},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
};

use faultscope_sys::{cache, perf_event::Event, proc};

use crate::backend::{CacheKey, tracefs::PageCacheEvents};

/// Filesystems that are not stacked on another.
const PLAIN: [&str; 12] = [
    "ext2", "ext3", "ext4", "xfs", "f2fs", "btrfs", "erofs", "squashfs", "vfat", "exfat", "tmpfs",
    "ramfs",
];
/// A folio leaves the cache only whole, and none is larger than this.
const FOLIO_PAGES: u64 = 2048;
const RING_BYTES: usize = 64 << 10;

pub struct Identity {
    pub key: CacheKey,
    pub filesystem: Option<String>,
}

pub fn find(
    file: &File,
    metadata: &Metadata,
    pid: u32,
    events: Option<&PageCacheEvents>,
) -> Identity {
    let (filesystem, device) = mount_of(file, pid).unzip();
    let inode = metadata.ino();
    let key = match filesystem.as_deref() {
        Some(name) if PLAIN.contains(&name) => CacheKey { device, inode },
        _ => events
            .and_then(|events| ask_tracepoint(file, metadata, events))
            .unwrap_or(CacheKey { device: None, inode }),
    };
    Identity { key, filesystem }
}

/// The filesystem's type, and its device in the kernel's encoding.
fn mount_of(file: &File, pid: u32) -> Option<(String, u32)> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let id: i32 = proc::field(&info, "mnt_id")?.parse().ok()?;
    let mount = proc::mounts(pid).into_iter().find(|mount| mount.mnt_id == id)?;
    let (major, minor) = mount.majmin.split_once(':')?;
    Some((mount.fs_type, major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?))
}

/// Loads one page to see its key in the tracepoint, then restores the page cache's state.
fn ask_tracepoint(file: &File, metadata: &Metadata, events: &PageCacheEvents) -> Option<CacheKey> {
    let page_size = procfs::page_size();
    let absent =
        cache::cached_pages(file)?.iter().rposition(|state| state & 1 == 0).map(|page| page as u64);
    let last = metadata.len().checked_sub(1)? / page_size;
    let tail = (last - last % FOLIO_PAGES) * page_size..metadata.len();
    if absent.is_none() {
        cache::evict_range(file, tail.start..tail.start);
    }
    let page = absent.unwrap_or(last);
    cache::forbid_readahead(file);
    let keys = insertions_of(page, file, events);
    match absent {
        Some(page) => cache::evict_range(file, page * page_size..(page + 1) * page_size),
        None => {
            drop(file.read_exact_at(&mut vec![0; (tail.end - tail.start) as usize], tail.start))
        }
    }
    // The filesystem may have loaded a page of its own metadata with the same number.
    let keys = keys?;
    keys.iter().find(|key| key.inode == metadata.ino()).or(keys.first()).copied()
}

/// Reads from `page`, and gives the files into which that put a page of that number.
fn insertions_of(page: u64, file: &File, events: &PageCacheEvents) -> Option<Vec<CacheKey>> {
    let event = Event::tracepoint(events.insertion_id).stamped().raw().on_own_thread().ok()?;
    let mut ring = event.ring(RING_BYTES).ok()?;
    let _enabled = event.enabled().ok()?;
    file.read_at(&mut [0], page * procfs::page_size()).ok()?;
    let mut keys = Vec::new();
    ring.drain(|record| {
        let folio = record.sample().and_then(|(_, raw)| events.layout.read(raw));
        keys.extend(folio.filter(|folio| folio.pages.contains(&page)).map(|folio| folio.key));
    });
    Some(keys)
}
