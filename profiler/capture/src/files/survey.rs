//! Finds, mostly from /proc, the files and mappings whose syscalls were not seen.

use std::{ops::Range, os::unix::fs::MetadataExt, path::PathBuf};

use faultscope_sys::proc;
use faultscope_trace::{Fact, Place};
use procfs::process::{MMPermissions, MemoryMap};

use super::{FileFollower, FileUpdate};
use crate::{backend::MappedFile, target::AddressSpace};

const MAPPED_UNSEEN: &str = "a worker thread mapped a model unseen, so that phase's figures for it \
                             are too low; use the ebpf back end, or send a marker before loading";
const MAPPING_MISSED: &str = "a model was mapped by a call that was not seen, so its faults are \
                              missing or on the wrong tensors; record it again, or try another --backend";

impl FileFollower<'_> {
    /// Reads what the process has open and mapped: after an exec, on attaching, and whenever its
    /// syscalls have gone unseen. `is_late` means that a new mapping should have been seen before.
    pub fn survey(mut self, is_late: bool) -> Vec<FileUpdate> {
        for fd in proc::numbers(self.tid, "fd") {
            // A known descriptor may share its position with others, so its entry is kept.
            let known = self.descriptor(fd);
            if let Some((known, now)) = known.zip(self.opened(fd, false))
                && known.file == now.file
            {
                known.position.set(now.position.get());
                self.set_descriptor(fd, Some(known));
            }
        }
        // Code is reported before models, since a model's teardown traps need to locate `munmap`.
        let mut found = AddressSpace::default();
        for (map, link) in self.mapped_files() {
            let (addresses, offset) = (proc::range_of(&map), map.offset);
            if map.perms.contains(MMPermissions::EXECUTE) {
                self.code_mapped(link, addresses, offset);
            } else if let Some(file) = self.recognise(&link, true) {
                found.map(addresses, Place { file, offset });
            }
        }
        let Some(known) = self.scene.table.space(self.pid).cloned() else { return self.updates };
        for (addresses, _) in known.missing_from(&found) {
            self.unmapped(addresses);
        }
        for (addresses, place) in found.missing_from(&known) {
            if is_late {
                self.scene.recorder.gap("a mapping was found late", MAPPED_UNSEEN.to_owned());
            }
            self.model_mapped(addresses, place);
        }
        self.updates
    }

    /// Finds the mapped code, including the files that the kernel programs were told to ignore.
    pub fn survey_code(mut self) -> Vec<FileUpdate> {
        for (map, link) in self.mapped_files() {
            if map.perms.contains(MMPermissions::EXECUTE) {
                self.code_mapped(link, proc::range_of(&map), map.offset);
            }
        }
        self.updates
    }

    /// Applies a mapping that perf has reported. It also reports a whole area when that grows or
    /// changes protection, so only model mappings in the range are treated as replaced.
    pub fn announced(mut self, addresses: Range<u64>, file: Option<MappedFile>) -> Vec<FileUpdate> {
        let replaced =
            self.scene.table.space(self.pid).map(|space| Vec::from_iter(space.parts(&addresses)));
        for (start, extent) in replaced.unwrap_or_default() {
            self.unmapped(start..start + extent.length);
        }
        let Some(MappedFile { path, inode, offset, is_executable }) = file else {
            return self.updates;
        };
        // The process may be in another mount namespace, or may have exited since.
        let is_ours = path.metadata().is_ok_and(|found| found.ino() == inode);
        let link = match path.strip_prefix("/") {
            Ok(name) if !is_ours => proc::path(self.tid, "root").join(name),
            _ => path,
        };
        if is_executable {
            self.code_mapped(link, addresses, offset);
        } else if let Some(file) = self.recognise(&link, true) {
            let (is_new, is_guessed) =
                (!self.scene.table.has_models(self.pid), self.scene.models.is_guessed(file));
            self.updates.push(FileUpdate::ModelOpened { is_new, is_guessed });
            self.scene.recorder.fact(Fact::CallsUnseen);
            self.model_mapped(addresses, Place { file, offset });
        }
        self.updates
    }

    /// Checks the mappings that were followed against the kernel's list, since nothing else tells
    /// a missed mapping from a model that took no faults.
    pub fn audit(self) -> Vec<FileUpdate> {
        if self.scene.models.is_empty() {
            return self.updates;
        }
        let mut found = AddressSpace::default();
        for (map, link) in self.mapped_files() {
            if let Some(file) = self.scene.models.known(&link) {
                found.map(proc::range_of(&map), Place { file, offset: map.offset });
            }
        }
        let known = self.scene.table.space(self.pid);
        if known.is_some_and(|known| !found.missing_from(known).is_empty()) {
            self.scene.recorder.gap("a mapping was missed", MAPPING_MISSED.to_owned());
        }
        self.updates
    }

    /// The process's file mappings, each with a path that opens the file.
    fn mapped_files(&self) -> Vec<(MemoryMap, PathBuf)> {
        let maps = proc::memory_maps(self.tid).unwrap_or_default().into_iter();
        maps.filter_map(|map| proc::mapped_file(self.tid, &map).map(|link| (map, link))).collect()
    }
}
