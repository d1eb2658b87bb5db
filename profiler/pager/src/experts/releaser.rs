//! Removes experts from the engine's page table and from the page cache.
//!
//! That costs more CPU time than fetching them, and the engine waits for both. So a helper thread
//! starts releasing while the pager's thread is still fetching.

use std::{
    ops::Range,
    sync::{Arc, Mutex, mpsc},
    thread::Scope,
};

use faultscope_analysis::experts::{ExpertId, ExpertTable, Layer};
use faultscope_sys::scheduling;

use super::runs;
use crate::{engine::Engine, mapping::Mapping};

#[derive(Clone)]
pub struct Releaser<'a> {
    table: &'a ExpertTable,
    mappings: &'a [Mapping],
    pending: Arc<Mutex<Vec<ExpertId>>>,
}

/// The handle of the helper thread, which exits when this is dropped.
pub struct Helper(mpsc::Sender<Arc<Engine>>);

impl<'a> Releaser<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        table: &'a ExpertTable,
        mappings: &'a [Mapping],
    ) -> (Self, Helper) {
        let releaser = Self { table, mappings, pending: Arc::default() };
        let (copy, (helper, calls)) = (releaser.clone(), mpsc::channel::<Arc<Engine>>());
        scope.spawn(move || {
            scheduling::hasten_this_thread();
            calls.iter().for_each(|engine| copy.finish(&engine));
        });
        (releaser, Helper(helper))
    }

    /// Hands these experts to the helper. [`Self::finish`] must follow before the next route.
    pub fn begin(&self, helper: &Helper, engine: &Arc<Engine>, ids: Vec<ExpertId>) {
        if !ids.is_empty()
            && let Ok(mut pending) = self.pending.lock()
        {
            *pending = ids;
            let _ = helper.0.send(engine.clone());
        }
    }

    /// Releases the pending experts that the other thread has not taken yet.
    pub fn finish(&self, engine: &Engine) {
        for id in std::iter::from_fn(|| self.pending.lock().ok()?.pop()) {
            self.experts(engine, self.table.layer_of(id), &[id]);
        }
    }

    /// `ids` must be sorted.
    pub fn experts(&self, engine: &Engine, layer: &Layer, ids: &[ExpertId]) {
        for stack in &layer.stacks {
            runs(layer, ids).for_each(|run| self.bytes(engine, stack.file, stack.slices(run)));
        }
    }

    /// Releases whole pages only, since a partial page at either end may hold a neighbour's bytes.
    pub fn bytes(&self, engine: &Engine, file: usize, bytes: Range<u64>) {
        let page_size = procfs::page_size();
        let pages = bytes.start.next_multiple_of(page_size)..bytes.end / page_size * page_size;
        if !pages.is_empty() {
            engine.page_out(file, pages.clone());
            self.mappings[file].evict(&pages);
        }
    }
}
