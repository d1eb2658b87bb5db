//! Large files that the target writes and then maps, such as a cache of packed weights.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use faultscope_sys::stat::{StatKey, stat_key};
use faultscope_trace::WrittenFile;

const MIN_BYTES: u64 = 8 << 20;
const BLOCK_BYTES: u64 = 512;
/// Bounds the table, since a server may create files indefinitely.
const MAX_REMEMBERED: usize = 4096;

/// The files that were opened for writing while they were small, and when.
#[derive(Default)]
pub struct WrittenFiles(HashMap<StatKey, SystemTime>);

impl WrittenFiles {
    /// `link` is a descriptor's entry in /proc, whose own mode says how the file was opened.
    pub fn opened(&mut self, link: &Path) {
        let is_writable = link.symlink_metadata().is_ok_and(|own| own.mode() & libc::S_IWUSR != 0);
        let Some(file) = is_writable.then(|| fs::metadata(link).ok()).flatten() else { return };
        if file.is_file() && file.len() < MIN_BYTES {
            if self.0.len() == MAX_REMEMBERED {
                self.0.clear();
            }
            self.0.insert(stat_key(&file), SystemTime::now());
        }
    }

    /// Describes the file behind the descriptor, the first time that it is mapped after being filled.
    pub fn mapped(&mut self, link: &Path) -> Option<WrittenFile> {
        let file = (!self.0.is_empty()).then(|| fs::metadata(link).ok())??;
        self.filled(&file, &link.read_link().ok()?)
    }

    /// The same for a file that is known to have been mapped.
    pub fn filled(&mut self, file: &fs::Metadata, path: &Path) -> Option<WrittenFile> {
        let bytes = file.len().min(file.blocks() * BLOCK_BYTES);
        let opened = (bytes >= MIN_BYTES).then(|| self.0.remove(&stat_key(file)))??;
        let duration = file.modified().ok()?.duration_since(opened).unwrap_or_default();
        let path = path.display().to_string();
        Some(WrittenFile { path, bytes, duration_ns: duration.as_nanos() as u64 })
    }
}
