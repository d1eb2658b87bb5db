//! Replays a mixture's recorded routes to find the bytes loaded per token in a given RAM.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use super::block_cache::BlockCache;
use crate::{
    advice::{expert_cache::ExpertCache, pin},
    experts::{ExpertId, ExpertTable},
    measure::{Routes, TimedRoute},
};

/// The newest routes of a long run are left out, which keeps a prediction quick.
const MAX_CHOICES: usize = 100_000;
/// The page cache is simulated in blocks, sized so that the experts take at most this many.
const MAX_BLOCKS: u64 = 8192;
/// The kernel's default.
const DEFAULT_READAHEAD_BYTES: u64 = 128 << 10;

/// Each policy's method returns bytes loaded per decode token.
pub struct Replay<'a> {
    table: &'a ExpertTable,
    routes: &'a [TimedRoute],
    /// The weights that every step uses.
    dense_bytes: u64,
    page_size: u64,
    /// Twice the readahead, as when an engine such as llama.cpp advises sequential reads.
    window_bytes: u64,
}

impl<'a> Replay<'a> {
    pub fn new(
        routes: &'a Routes,
        dense_bytes: u64,
        page_size: u64,
        readahead_bytes: Option<u64>,
    ) -> Self {
        let mut choices = 0;
        let kept = routes.list.iter().take_while(|timed| {
            choices += if timed.is_decode { timed.route.experts.len() } else { 0 };
            choices <= MAX_CHOICES
        });
        Self {
            table: &routes.table,
            routes: &routes.list[..kept.count()],
            dense_bytes,
            page_size,
            window_bytes: readahead_bytes.unwrap_or(DEFAULT_READAHEAD_BYTES).saturating_mul(2),
        }
    }

    pub fn pager(&self, room_bytes: u64) -> u64 {
        let room = pin::room_for_experts(self.table, room_bytes, self.dense_bytes, self.page_size);
        let mut cache = ExpertCache::new(self.table);
        self.per_token(room_bytes, |_, timed| {
            let orders = cache.route(timed.layer, &timed.route, room);
            self.bytes_of(orders.fetch.into_iter().chain(orders.fetch_ahead))
        })
    }

    /// LRU: the dense weights stay, and the least recently used expert is evicted.
    pub fn least_recent(&self, room_bytes: u64) -> u64 {
        self.by_rank(room_bytes, |index, _| index)
    }

    /// Belady's optimum: the dense weights stay, and the expert needed last is evicted.
    pub fn optimum(&self, room_bytes: u64) -> u64 {
        let (mut upcoming, mut next_uses) = (HashMap::new(), HashMap::new());
        for (index, timed) in self.routes.iter().enumerate().rev() {
            for id in self.chosen(timed) {
                next_uses.extend(upcoming.insert(id, index).map(|next| ((index, id), next)));
            }
        }
        self.by_rank(room_bytes, |index, id| {
            next_uses.get(&(index, id)).map_or(0, |next| usize::MAX - next)
        })
    }

    /// The page cache, which dense weights and experts share. A fault reads a window around itself,
    /// and touching a page near that window's end reads the next one.
    pub fn kernel(&self, room_bytes: u64) -> u64 {
        let block =
            (self.window_bytes / 4).max(self.table.bytes() / MAX_BLOCKS).max(self.page_size);
        let mut cache = BlockCache::new((room_bytes / block) as usize);
        let dense_blocks = (self.dense_bytes / block).min(4 * MAX_BLOCKS);
        let layers = self.table.layers().len() as u64;
        let [before, after] = [self.window_bytes / 2, self.window_bytes];
        let blocks = |bytes: Range<u64>| bytes.start / block..bytes.end.div_ceil(block);
        let loaded = |_, timed: &TimedRoute| {
            let (layer, place) = (&self.table.layers()[timed.layer], timed.layer as u64);
            let dense = dense_blocks * place / layers..dense_blocks * (place + 1) / layers;
            let mut count = cache.touch(usize::MAX, dense.clone(), dense);
            for stack in &layer.stacks {
                for expert in self.chosen(timed).map(|id| layer.number_of(id)) {
                    let slice = stack.slices(expert..expert + 1);
                    let around = slice.start.saturating_sub(before).max(stack.bytes.start)
                        ..slice.end.saturating_add(after).min(stack.bytes.end);
                    count += cache.touch(stack.file, blocks(slice), blocks(around));
                }
            }
            count * block
        };
        self.per_token(u64::MAX, loaded)
    }

    /// Evicts the expert with the lowest rank. An expert is ranked each time it is used.
    fn by_rank(&self, room_bytes: u64, rank: impl Fn(usize, ExpertId) -> usize) -> u64 {
        let room = room_bytes.saturating_sub(self.dense_bytes);
        let (mut ranks, mut held, mut held_bytes) = (HashMap::new(), BTreeSet::new(), 0);
        self.per_token(room_bytes, |index, timed| {
            // The route's own experts leave the ranking, so that none is evicted for another.
            let mut take = |id| ranks.remove(&id).is_some_and(|rank| held.remove(&(rank, id)));
            let loaded = self.bytes_of(self.chosen(timed).filter(|&id| !take(id)));
            held_bytes += loaded;
            while held_bytes > room
                && let Some((_, id)) = held.pop_first()
            {
                ranks.remove(&id);
                held_bytes -= self.bytes_of([id]);
            }
            for id in self.chosen(timed) {
                ranks.insert(id, rank(index, id));
                held.insert((rank(index, id), id));
            }
            loaded
        })
    }

    /// Goes through every route, and counts those of decode. Dense weights beyond `room_bytes` are
    /// loaded in every pass.
    fn per_token(&self, room_bytes: u64, mut loaded: impl FnMut(usize, &TimedRoute) -> u64) -> u64 {
        let (mut bytes, mut tokens, mut routes) = (0.0, 0.0, 0.0);
        for (index, timed) in self.routes.iter().enumerate() {
            let own = loaded(index, timed);
            if timed.is_decode {
                bytes += own as f64;
                tokens += f64::from(timed.route.tokens);
                routes += 1.0;
            }
        }
        let unheld = self.dense_bytes.saturating_sub(room_bytes) as f64;
        ((bytes * self.table.layers().len() as f64 + unheld * routes) / f64::max(tokens, 1.0))
            as u64
    }

    fn chosen(&self, timed: &'a TimedRoute) -> impl Iterator<Item = ExpertId> + use<'a> {
        self.table.layers()[timed.layer].routed(&timed.route).map(|(id, _)| id)
    }

    fn bytes_of(&self, ids: impl IntoIterator<Item = ExpertId>) -> u64 {
        ids.into_iter().map(|id| self.table.layer_of(id).expert_bytes).sum()
    }
}
