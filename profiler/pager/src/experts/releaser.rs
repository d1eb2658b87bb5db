//! Removes experts from the engine's page table and from the page cache.
//!
//! That costs more CPU time than fetching them, but the engine waits only for the fetching. So a
//! helper thread releases, and the pager's thread joins in only when the helper falls behind.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread::Scope,
};

use faultscope_analysis::{
    advice::pin::HEADROOM_BYTES,
    experts::{ExpertId, ExpertTable, Layer},
};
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
            calls.iter().for_each(|engine| while copy.release_some(&engine) {});
        });
        (releaser, Helper(helper))
    }

    /// Returns once what is still pending fits in `margin_bytes` and the headroom.
    pub fn release(
        &self,
        helper: &Helper,
        engine: &Arc<Engine>,
        ids: Vec<ExpertId>,
        margin_bytes: u64,
    ) {
        if ids.is_empty() {
            return;
        }
        self.pending().extend(ids);
        let _ = helper.0.send(engine.clone());
        while self.backlog_bytes() > margin_bytes + HEADROOM_BYTES && self.release_some(engine) {}
    }

    /// Takes back experts that are wanted again before their turn has come.
    pub fn spare<'i>(&self, ids: impl Iterator<Item = &'i ExpertId>) {
        let mut pending = self.pending();
        ids.for_each(|id| _ = pending.remove(id));
    }

    fn backlog_bytes(&self) -> u64 {
        self.pending().iter().map(|&id| self.table.layer_of(id).expert_bytes).sum()
    }

    /// Returns false if nothing was left.
    fn release_some(&self, engine: &Engine) -> bool {
        let Some((layer, ids)) = self.take_some() else { return false };
        let stacks = layer.stacks.iter();
        let slices =
            stacks.flat_map(|stack| runs(layer, &ids).map(|run| (stack.file, stack.slices(run))));
        self.pager.release(engine, &Vec::from_iter(slices));
        true
    }

    fn take_some(&self) -> Option<(&'a Layer, Vec<ExpertId>)> {
        let mut pending = self.pending();
        let layer = self.table.layer_of(*pending.first()?);
        Some((layer, pending.extract_if(layer.ids.clone(), |_| true).take(AT_ONCE).collect()))
    }

    fn pending(&self) -> MutexGuard<'_, BTreeSet<ExpertId>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
