//! Applies the expert cache's decisions to a running engine.
//!
//! Experts are not locked. The pager releases as much as it fetches, so the kernel never has to
//! choose what to evict, and the pages need no second mapping.

mod listener;
mod releaser;

use std::{
    collections::{BTreeSet, HashMap},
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

use super::{Pager, engine::Engine, reclaim::Extent};

/// After this many routes, one layer's stray experts are released; see `strays`.
const CLEAN_EVERY_ROUTES: usize = 5;
/// One expert causes many faults, and only the first needs to trigger a fetch.
const REFETCH_AFTER: Duration = Duration::from_millis(50);

pub struct ExpertPager<'a> {
    table: &'a ExpertTable,
    pager: &'a Pager,
    /// `None` if the engine's pages cannot be reclaimed; the kernel then chooses what stays
    /// resident.
    cache: Option<ExpertCache<'a>>,
    releaser: Releaser<'a>,
    helper: Helper,
    room_bytes: u64,
    routes: usize,
    is_readahead_off: bool,
    fetched_at_fault: HashMap<ExpertId, Instant>,
}

impl<'a> ExpertPager<'a> {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        table: &'a ExpertTable,
        pager: &'a Pager,
        can_release: bool,
    ) -> Self
    where
        'a: 'scope,
    {
        let cache = can_release.then(|| ExpertCache::new(table));
        let (releaser, helper) = Releaser::start(scope, table, pager);
        Self {
            table,
            pager,
            cache,
            releaser,
            helper,
            room_bytes: 0,
            routes: 0,
            is_readahead_off: false,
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

    /// Kernel readahead creates folios that span both dense weights and experts, and a folio cannot
    /// be partly locked. So paging starts by evicting these files.
    pub fn evict_files(&self, engine: &Engine) {
        if self.cache.is_some() {
            self.pager.release(engine, &self.files());
        }
    }

    fn files(&self) -> Vec<Extent> {
        let files = BTreeSet::from_iter(self.table.stacks().map(|stack| stack.file));
        files.into_iter().map(|file| (file, 0..self.pager.sizes[file])).collect()
    }

    fn set_readahead(&self, engine: &Engine, is_on: bool) -> bool {
        self.pager.reclaimer.iter().all(|own| own.set_readahead(engine, &self.files(), is_on))
    }

    /// Must be called when paging ends.
    pub fn finish(self, engine: &Engine) {
        if self.is_readahead_off {
            self.set_readahead(engine, true);
        }
    }

    /// `room_bytes` is the room for all weights, dense ones included.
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
        self.is_readahead_off = self.is_readahead_off || self.set_readahead(engine, false);
        if self.routes == 0 {
            // Loading left the experts that it read last in the page cache.
            self.release(engine, layers.iter().flat_map(|layer| self.strays(layer)).collect());
        }
        self.routes += 1;
        let Some(cache) = &mut self.cache else { return self.fetch(&chosen) };
        let orders = cache.route(index, route, self.room_bytes);
        self.releaser.spare(orders.fetch.iter().chain(&orders.fetch_ahead));
        self.releaser.release(&self.helper, engine, orders.release, orders.margin_bytes);
        self.fetch(&orders.fetch);
        // The kernel may have evicted experts that the cache holds, and requesting them again is
        // cheap.
        self.fetch(&Vec::from_iter(chosen.into_iter().filter(|id| !orders.fetch.contains(id))));
        self.fetch(&orders.fetch_ahead);
        let due = self.routes / CLEAN_EVERY_ROUTES % layers.len();
        // Skip the next layer: the engine may be in it already, using experts whose route is
        // unread.
        if self.routes.is_multiple_of(CLEAN_EVERY_ROUTES) && due != (index + 1) % layers.len() {
            self.release(engine, self.strays(&layers[due]));
        }
    }

    /// A fault on one slice identifies the expert, whose other slices will be needed next.
    pub fn fault(&mut self, engine: &Engine, address: u64) {
        let Some((file, offset)) = engine.place_of(address) else { return };
        let Some((id, _)) = self.table.within(file, offset..offset + 1).next() else { return };
        if self.fetched_at_fault.get(&id).is_none_or(|at| at.elapsed() > REFETCH_AFTER) {
            self.fetch(&[id]);
            self.fetched_at_fault.insert(id, Instant::now());
        }
    }

    /// `ids` must be sorted, and of one layer. Their slices are requested in order of use.
    fn fetch(&self, ids: &[ExpertId]) {
        let Some(&first) = ids.first() else { return };
        let layer = self.table.layer_of(first);
        for stack in &layer.stacks {
            runs(layer, ids)
                .for_each(|run| self.pager.by_page[stack.file].request(&stack.slices(run)));
        }
    }

    fn release(&self, engine: &Arc<Engine>, ids: Vec<ExpertId>) {
        self.releaser.release(&self.helper, engine, ids, 0);
    }

    /// The experts that are not in our cache. The kernel reads some when the engine faults first.
    fn strays(&self, layer: &Layer) -> Vec<ExpertId> {
        let is_stray = |&id: &ExpertId| self.cache.as_ref().is_some_and(|cache| !cache.holds(id));
        layer.ids.clone().filter(is_stray).collect()
    }
}

/// Groups `ids` into ranges of adjacent experts, numbered within the layer.
fn runs(layer: &Layer, ids: &[ExpertId]) -> impl Iterator<Item = Range<u32>> {
    let runs = ids.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| layer.number_of(run[0])..layer.number_of(run[0]) + run.len() as u32)
}
