//! Reads from /proc what was not seen to happen.

use std::path::PathBuf;

use procfs::process::{MMPermissions, MemoryMap};

use super::{FileFollower, FileNews};
use crate::{capture::target::AddressSpace, sys::proc, trace::Place};

const MAPPED_UNSEEN: &str = "a worker thread mapped a model unseen, so that phase's figures for it \
                             are too low; use the ebpf back end, or send a marker before loading";
const MAPPING_MISSED: &str = "a model was mapped by a call that was not seen, so its faults are \
                              missing or on the wrong tensors; record it again, or try another --backend";

impl FileFollower<'_> {
    /// Learns what the process has open and mapped: after an exec, on attaching to it, and whenever
    /// its calls have gone unseen. `is_late` says that a new mapping should have been seen before.
    pub fn survey(mut self, is_late: bool) -> Vec<FileNews> {
        for fd in proc::numbers(self.tid, "fd") {
            // A known one may share its position with other descriptors, which must stay so.
            let known = self.descriptor(fd);
            if let Some((known, now)) = known.zip(self.opened(fd, false))
                && known.file == now.file
            {
                known.position.set(now.position.get());
                self.set_descriptor(fd, Some(known));
            }
        }
        // All code comes before any model in the news: guarding a model needs to know `munmap`.
        let mut found = AddressSpace::default();
        for (map, link) in self.mapped_files() {
            let (addresses, offset) = (map.address.0..map.address.1, map.offset);
            if map.perms.contains(MMPermissions::EXECUTE) {
                self.code_mapped(link, addresses, offset);
            } else if let Some(file) = self.recognise(&link, true) {
                found.map(addresses, Place { file, offset });
            }
        }
        let Some(known) = self.table.space(self.pid).cloned() else { return self.news };
        for (addresses, _) in known.missing_from(&found) {
            self.unmapped(addresses);
        }
        for (addresses, place) in found.missing_from(&known) {
            if is_late {
                self.recorder.gap("a mapping was found late", MAPPED_UNSEEN.to_owned());
            }
            self.model_mapped(addresses, place);
        }
        self.news
    }

    /// Checks the mappings that were followed against the kernel's list, since nothing else tells
    /// a missed mapping from a model that took no faults.
    pub fn audit(self) -> Vec<FileNews> {
        if self.models.is_empty() {
            return self.news;
        }
        let mut found = AddressSpace::default();
        for (map, link) in self.mapped_files() {
            if let Some(file) = self.models.known(&link) {
                found.map(map.address.0..map.address.1, Place { file, offset: map.offset });
            }
        }
        if self.table.space(self.pid).is_some_and(|known| !found.missing_from(known).is_empty()) {
            self.recorder.gap("a mapping was missed", MAPPING_MISSED.to_owned());
        }
        self.news
    }

    /// Each with a path that opens it.
    fn mapped_files(&self) -> Vec<(MemoryMap, PathBuf)> {
        let maps = proc::memory_maps(self.tid).unwrap_or_default().into_iter();
        maps.filter_map(|map| proc::mapped_file(self.tid, &map).map(|link| (map, link))).collect()
    }
}
