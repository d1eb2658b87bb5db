//! Takes experts out of the engine's page table and out of the page cache.
//!
//! That costs more CPU time than fetching them, and the engine waits for both. So a second thread
//! begins on it while the first is still fetching.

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

/// The second thread. It ends when this is dropped.
pub struct Helper(mpsc::Sender<Arc<Engine>>);

impl<'a> Releaser<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        table: &'a ExpertTable,
        mappings: &'a [Mapping],
    ) -> (Self, Helper) {
        let releaser = Self { table, mappings, pending: Arc::default() };
        let (own, (helper, calls)) = (releaser.clone(), mpsc::channel::<Arc<Engine>>());
        scope.spawn(move || {
            scheduling::hasten_this_thread();
            calls.iter().for_each(|engine| own.finish(&engine));
        });
        (releaser, Helper(helper))
    }

    /// Has the helper begin on these. [`Self::finish`] must follow before anything else is fetched.
    pub fn begin(&self, helper: &Helper, engine: &Arc<Engine>, ids: Vec<ExpertId>) {
        if !ids.is_empty()
            && let Ok(mut pending) = self.pending.lock()
        {
            *pending = ids;
            let _ = helper.0.send(engine.clone());
        }
    }

    /// Releases those that the other thread has not taken.
    pub fn finish(&self, engine: &Engine) {
        for id in std::iter::from_fn(|| self.pending.lock().ok()?.pop()) {
            self.experts(engine, self.table.layer_of(id), &[id]);
        }
    }

    /// `ids` are in order.
    pub fn experts(&self, engine: &Engine, layer: &Layer, ids: &[ExpertId]) {
        for stack in &layer.stacks {
            runs(layer, ids).for_each(|run| self.bytes(engine, stack.file, stack.slices(run)));
        }
    }

    /// A page at either end may hold a neighbour's bytes too, and stays.
    pub fn bytes(&self, engine: &Engine, file: usize, bytes: Range<u64>) {
        let page_size = procfs::page_size();
        let pages = bytes.start.next_multiple_of(page_size)..bytes.end / page_size * page_size;
        if !pages.is_empty() {
            engine.page_out(file, pages.clone());
            self.mappings[file].evict(&pages);
        }
    }
}
