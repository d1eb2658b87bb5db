//! The readahead settings of the block device that a file is on.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

/// The kernel's readahead, where a device has no setting of its own.
const DEFAULT_READAHEAD_BYTES: u64 = 128 << 10;

/// `None` for a filesystem that is not on one block device.
pub fn readahead_bytes(file: &File) -> Option<u64> {
    queue_setting(file, "read_ahead_kb")
}

/// The kernel truncates a readahead request to this size.
pub fn largest_request_bytes(file: &File) -> u64 {
    readahead_bytes(file)
        .max(queue_setting(file, "max_sectors_kb"))
        .unwrap_or(DEFAULT_READAHEAD_BYTES)
        .max(procfs::page_size())
}

fn queue_setting(file: &File, name: &str) -> Option<u64> {
    let device = file.metadata().ok()?.dev();
    let device = format!("/sys/dev/block/{}:{}", libc::major(device), libc::minor(device));
    // A partition has the queue of its disk.
    let text = ["queue", "../queue"]
        .iter()
        .find_map(|queue| fs::read_to_string(format!("{device}/{queue}/{name}")).ok())?;
    Some(text.trim().parse::<u64>().ok()? << 10)
}
