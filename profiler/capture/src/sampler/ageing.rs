//! Tracks what else clears accessed bits: the target's own `madvise`, and reclaim.

use std::{collections::HashMap, ops::Range};

use faultscope_trace::Fact;

use crate::{recorder::Recorder, scene::Scene};

#[derive(Default)]
pub struct Ageing {
    /// By process: encloses the addresses that it has aged in the open span. The kernel programs
    /// report no call that lies between earlier ones.
    addresses: HashMap<u32, Range<u64>>,
    /// The kernel's count of pages scanned by reclaim, at the last sample.
    scanned_pages: Option<u64>,
}

impl Ageing {
    pub fn note(&mut self, pid: u32, addresses: Range<u64>) {
        let hull = self.addresses.entry(pid).or_insert(addresses.clone());
        *hull = hull.start.min(addresses.start)..hull.end.max(addresses.end);
    }

    /// Records what was aged of the mappings at these addresses, before they go.
    pub fn record(&self, pid: u32, addresses: &Range<u64>, scene: &mut Scene) {
        let Some(aged) = self.addresses.get(&pid) else { return };
        let both = aged.start.max(addresses.start)..aged.end.min(addresses.end);
        if !both.is_empty() {
            for extent in scene.table.extents(pid, &both) {
                scene.recorder.fact(Fact::Aged(extent));
            }
        }
    }

    pub fn end_span(&mut self, scene: &mut Scene) {
        for (pid, aged) in self.addresses.drain() {
            for extent in scene.table.extents(pid, &aged) {
                scene.recorder.fact(Fact::Aged(extent));
            }
        }
    }

    /// Called before each sample, with the kernel's count now.
    pub fn check_reclaim(&mut self, scanned_pages: Option<u64>, recorder: &mut Recorder) {
        if self.scanned_pages.is_some() && self.scanned_pages != scanned_pages {
            recorder.fact(Fact::Reclaimed);
        }
        self.scanned_pages = scanned_pages;
    }
}
