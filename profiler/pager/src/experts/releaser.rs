//! Removes experts from the engine's page table and from the page cache.
//!
//! That costs more CPU time than fetching them, and the engine waits for both. So a helper thread
//! starts releasing while the pager's thread is still at its last requests.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, mpsc},
    thread::Scope,
};

use faultscope_analysis::experts::{ExpertId, ExpertTable, Layer};
use faultscope_sys::scheduling;

use super::runs;
use crate::{Pager, engine::Engine};

/// Few enough for both threads to get a share.
const AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Releaser<'a> {
    table: &'a ExpertTable,
    pager: &'a Pager,
    pending: Arc<Mutex<BTreeSet<ExpertId>>>,
}

/// The handle of the helper thread, which exits when this is dropped.
pub struct Helper(mpsc::Sender<Arc<Engine>>);

impl<'a> Releaser<'a> {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        table: &'a ExpertTable,
        pager: &'a Pager,
    ) -> (Self, Helper)
    where
        'a: 'scope,
    {
        let releaser = Self { table, pager, pending: Arc::default() };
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
            pending.extend(ids);
            let _ = helper.0.send(engine.clone());
        }
    }

    /// Releases the pending experts that the other thread has not taken yet.
    pub fn finish(&self, engine: &Engine) {
        while let Some((layer, ids)) = self.take_some() {
            let stacks = layer.stacks.iter();
            let slices = stacks
                .flat_map(|stack| runs(layer, &ids).map(|run| (stack.file, stack.slices(run))));
            self.pager.release(engine, &Vec::from_iter(slices));
        }
    }

    fn take_some(&self) -> Option<(&'a Layer, Vec<ExpertId>)> {
        let mut pending = self.pending.lock().ok()?;
        let layer = self.table.layer_of(*pending.first()?);
        Some((layer, pending.extract_if(layer.ids.clone(), |_| true).take(AT_ONCE).collect()))
    }
}
