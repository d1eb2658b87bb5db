//! A file's identity, whatever path leads to it.

use std::{fs::Metadata, os::unix::fs::MetadataExt};

/// Device and inode, as `stat` gives them.
pub type StatKey = (u64, u64);

pub fn stat_key(metadata: &Metadata) -> StatKey {
    (metadata.dev(), metadata.ino())
}
