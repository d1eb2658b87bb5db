//! Reads from /proc what was not seen to happen.

use procfs::process::MMPermissions;

use super::Session;
use crate::{capture::target::AddressSpace, sys::proc, trace::Place};

const MAPPED_UNSEEN: &str = "a worker thread mapped a model unseen, so that phase's figures for it \
                             are too low; use the ebpf back end, or send a marker before loading";
const MAPPING_MISSED: &str = "a model was mapped by a call that was not seen, so its faults are \
                              missing or on the wrong tensors; record it again, or try another --backend";

impl Session {
    /// Learns what a process has open and mapped: after an exec, on attaching to it, and whenever
    /// its calls have gone unseen.
    pub(super) fn survey(&mut self, tid: u32) {
        for fd in proc::numbers(tid, "fd") {
            // A known one may share its position with other descriptors, which must stay so.
            let known = self.process_of(tid).and_then(|process| process.descriptors.get(fd));
            if let Some((known, now)) =
                known.zip(self.opened(tid, fd)).filter(|(known, now)| known.file == now.file)
            {
                known.position.set(now.position.get());
                self.process_of(tid)
                    .into_iter()
                    .for_each(|process| process.descriptors.set(fd, Some(known.clone())));
            }
        }
        let maps = proc::memory_maps(tid).unwrap_or_default();
        let files = maps.iter().filter_map(|map| Some((map, proc::mapped_file(tid, map)?)));
        // Code first: guarding a model mapping needs to know where `munmap` is.
        let (code, data): (Vec<_>, Vec<_>) =
            files.partition(|(map, _)| map.perms.contains(MMPermissions::EXECUTE));
        for (map, link) in code {
            self.code_mapped(tid, &link, map.address.0..map.address.1, map.offset);
        }
        let mut found = AddressSpace::default();
        for (map, link) in data {
            if let Some(file) =
                self.models.recognise(&link, tid, &mut *self.backend, &mut self.recorder)
            {
                found.map(map.address.0..map.address.1, Place { file, offset: map.offset });
            }
        }
        let Some(known) = self.process_of(tid).map(|process| process.space.clone()) else { return };
        for (addresses, _) in known.missing_from(&found) {
            self.unmapped(tid, addresses);
        }
        let was_resting = self.follows
            && self.threads.get(&tid).is_some_and(|thread| self.is_out_of_sight(thread.pid));
        for (addresses, place) in found.missing_from(&known) {
            if was_resting {
                self.recorder.gap("a mapping was found late", MAPPED_UNSEEN.to_owned());
            }
            self.model_mapped(tid, addresses, place);
        }
    }

    /// Checks the mappings that were followed against the kernel's list, since nothing else tells
    /// a missed mapping from a model that took no faults.
    pub(super) fn audit_mappings(&mut self, tid: u32) {
        if self.models.is_empty() {
            return;
        }
        let mut found = AddressSpace::default();
        for map in proc::memory_maps(tid).unwrap_or_default() {
            if let Some(file) = proc::mapped_file(tid, &map).and_then(|it| self.models.known(&it)) {
                found.map(map.address.0..map.address.1, Place { file, offset: map.offset });
            }
        }
        if self.process_of(tid).is_some_and(|it| !found.missing_from(&it.space).is_empty()) {
            self.recorder.gap("a mapping was missed", MAPPING_MISSED.to_owned());
        }
    }
}
