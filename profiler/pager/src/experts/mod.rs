//! Carries out the expert cache's orders on a running engine.
//!
//! Experts are not locked. The pager lets go of as much as it fetches, so the kernel never has to
//! choose, and each page is spared a second mapping.

mod listener;
mod releaser;

use std::{
    collections::HashMap,
    ops::Range,
    sync::Arc,
    thread::Scope,
    time::{Duration, Instant},
};

use faultscope_analysis::{
    advice::{expert_cache::ExpertCache, pin},
    experts::{ExpertId, ExpertTable, Layer},
};
use faultscope_trace::{
    Route,
    paging::{ExpertPaging, ExpertSource},
};
pub use listener::RouteListener;
use releaser::{Helper, Releaser};

use super::{engine::Engine, mapping::Mapping};

/// One layer is cleared of strays after this many routes.
const TIDY_EVERY_ROUTES: usize = 5;
/// An expert's slices take many faults, and need fetching at the first only.
const REFETCH_AFTER: Duration = Duration::from_millis(50);

pub struct ExpertPager<'a> {
    table: &'a ExpertTable,
    mappings: &'a [Mapping],
    /// `None` where pages cannot be taken from the engine, so that the kernel chooses what stays.
    cache: Option<ExpertCache<'a>>,
    releaser: Releaser<'a>,
    helper: Helper,
    room_bytes: u64,
    routes: usize,
    fetched_at_fault: HashMap<ExpertId, Instant>,
}

impl<'a> ExpertPager<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        table: &'a ExpertTable,
        mappings: &'a [Mapping],
        can_release: bool,
    ) -> Self {
        let cache = can_release.then(|| ExpertCache::new(table));
        let (releaser, helper) = Releaser::start(scope, table, mappings);
        Self {
            table,
            mappings,
            cache,
            releaser,
            helper,
            room_bytes: 0,
            routes: 0,
            fetched_at_fault: HashMap::new(),
        }
    }

    /// `None` until an expert has been asked for.
    pub fn paging(&self) -> Option<ExpertPaging> {
        match self.routes {
            0 if self.fetched_at_fault.is_empty() => None,
            0 => Some(ExpertPaging { heard_by: ExpertSource::Faults, held_bytes: None }),
            _ => Some(ExpertPaging {
                heard_by: ExpertSource::Routes,
                held_bytes: self.cache.as_ref().map(|_| self.room_bytes.min(self.table.bytes())),
            }),
        }
    }

    /// The kernel's readahead makes folios that span dense weights and experts, and such a folio
    /// can be neither locked nor let go in part. So paging begins with none of them cached.
    pub fn empty_files(&self, engine: &Engine) {
        let mut files = Vec::from_iter(self.table.stacks().map(|stack| stack.file));
        files.sort_unstable();
        files.dedup();
        for file in files.into_iter().filter(|_| self.cache.is_some()) {
            self.releaser.bytes(engine, file, 0..self.mappings[file].size());
        }
    }

    /// `room_bytes` is for all the weights.
    pub fn set_room(&mut self, engine: &Arc<Engine>, room_bytes: u64, dense_bytes: u64) {
        self.room_bytes =
            pin::room_for_experts(self.table, room_bytes, dense_bytes, procfs::page_size());
        // The layer that is computing keeps its experts, however small the room.
        let least = self.table.layers().iter().map(Layer::bytes).max().unwrap_or(0);
        let surplus = self.cache.as_mut().map(|cache| cache.shrink_to(self.room_bytes.max(least)));
        self.release(engine, surplus.unwrap_or_default());
    }

    pub fn route(&mut self, engine: &Arc<Engine>, route: &Route) {
        let Some(index) = self.table.index_of(route.layer) else { return };
        let layers = self.table.layers();
        let chosen = Vec::from_iter(layers[index].routed(route).map(|(id, _)| id));
        if self.routes == 0 {
            // Loading has left whatever it read last.
            layers.iter().for_each(|layer| self.release_strays(engine, layer));
        }
        self.routes += 1;
        let Some(cache) = &mut self.cache else { return self.fetch(&chosen) };
        let orders = cache.route(index, route, self.room_bytes);
        self.release(engine, orders.release_first);
        self.releaser.begin(&self.helper, engine, orders.release_after);
        self.fetch(&orders.fetch);
        // Something else may have evicted those that are held, and asking costs little.
        self.fetch(&Vec::from_iter(chosen.into_iter().filter(|id| !orders.fetch.contains(id))));
        self.fetch(&orders.fetch_ahead);
        self.releaser.finish(engine);
        let untidy = self.routes / TIDY_EVERY_ROUTES % layers.len();
        // The engine may be in the next layer by now, with experts that are yet to be heard of.
        if self.routes.is_multiple_of(TIDY_EVERY_ROUTES) && untidy != (index + 1) % layers.len() {
            self.release_strays(engine, &layers[untidy]);
        }
    }

    /// A fault on one slice names the expert, whose other slices will be needed next.
    pub fn fault(&mut self, engine: &Engine, address: u64) {
        let Some((file, offset)) = engine.place_of(address) else { return };
        let Some((id, _)) = self.table.within(file, offset..offset + 1).next() else { return };
        if self.fetched_at_fault.get(&id).is_none_or(|at| at.elapsed() > REFETCH_AFTER) {
            self.fetch(&[id]);
            self.fetched_at_fault.insert(id, Instant::now());
        }
    }

    /// `ids` are of one layer, and in order. Their slices are asked for in the order of use.
    fn fetch(&self, ids: &[ExpertId]) {
        let Some(&first) = ids.first() else { return };
        let layer = self.table.layer_of(first);
        for stack in &layer.stacks {
            runs(layer, ids).for_each(|run| self.mappings[stack.file].request(&stack.slices(run)));
        }
    }

    fn release(&self, engine: &Arc<Engine>, ids: Vec<ExpertId>) {
        self.releaser.begin(&self.helper, engine, ids);
        self.releaser.finish(engine);
    }

    /// Lets go of what the kernel read of its own accord, when the engine was at an expert first.
    fn release_strays(&self, engine: &Engine, layer: &Layer) {
        let Some(cache) = &self.cache else { return };
        self.releaser.experts(
            engine,
            layer,
            &Vec::from_iter(layer.ids.clone().filter(|&id| !cache.holds(id))),
        );
    }
}

/// Experts that lie side by side, by their numbers in the layer.
fn runs(layer: &Layer, ids: &[ExpertId]) -> impl Iterator<Item = Range<u32>> {
    let runs = ids.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| layer.number_of(run[0])..layer.number_of(run[0]) + run.len() as u32)
}
