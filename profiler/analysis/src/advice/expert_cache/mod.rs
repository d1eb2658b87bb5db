//! Decides, route by route, which experts to keep, fetch and release. The pager carries out these
//! orders, and `fit` replays them.
//!
//! An engine cycles through its layers, so the least recently used expert is often needed soonest.
//! Recent frequency of use is the better guide.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use faultscope_trace::Route;

use crate::experts::{ExpertId, ExpertTable, Layer};

/// A use counts half after this many passes through the layers.
const HALF_LIFE_PASSES: f64 = 16.0;
/// A prompt predicts the answer's experts less well than the answer's own tokens do, so it counts
/// as at most this many tokens.
const PROMPT_TOKENS: f64 = 16.0;
/// Keeps every score positive, so that scores sort in the order of their bit patterns.
const FIRST_EPOCH: f64 = 64.0;

#[derive(Debug, Default, PartialEq)]
pub struct Orders {
    /// Makes room for what is fetched, and `margin_bytes` more.
    pub release: Vec<ExpertId>,
    /// So much may still be waiting for its release when the fetching begins.
    pub margin_bytes: u64,
    pub fetch: Vec<ExpertId>,
    /// Experts of the next layer, to prefetch.
    pub fetch_ahead: Vec<ExpertId>,
}

pub struct ExpertCache<'a> {
    table: &'a ExpertTable,
    /// The log2 of each expert's uses, with later uses weighted more, so that no score needs
    /// decaying.
    scores: Vec<f64>,
    /// The cached experts, lowest score first.
    held: BTreeSet<(u64, ExpertId)>,
    held_bytes: u64,
    /// In half-lives.
    now: f64,
}

impl<'a> ExpertCache<'a> {
    pub fn new(table: &'a ExpertTable) -> Self {
        let scores = vec![0.0; table.count()];
        Self { table, scores, held: BTreeSet::new(), held_bytes: 0, now: FIRST_EPOCH }
    }

    pub fn holds(&self, id: ExpertId) -> bool {
        self.held.contains(&self.key(id))
    }

    /// `layer` is an index into the table's layers. The route's own experts are held even if they
    /// exceed `room_bytes`.
    pub fn route(&mut self, layer: usize, route: &Route, room_bytes: u64) -> Orders {
        let layers = self.table.layers();
        let own = &layers[layer];
        self.now += 1.0 / (HALF_LIFE_PASSES * layers.len() as f64);
        let weight = (PROMPT_TOKENS / f64::from(route.tokens)).min(1.0);
        own.routed(route).for_each(|(id, tokens)| self.count_use(id, f64::from(tokens) * weight));
        let mut wanted = Vec::from_iter(own.routed(route).map(|(id, _)| id));
        let margin_bytes = wanted.len() as u64 * own.expert_bytes / 2;
        let fetch = self.admit(&wanted);
        // A batch that goes to nearly every expert will do so in the next layer too, which can
        // then be read while this one computes.
        let sweeps = route.tokens > 1 && wanted.len() * 8 >= own.ids.len() * 7;
        let has_room = |next: &&Layer| own.bytes().saturating_add(next.bytes()) <= room_bytes;
        let next = layers.get(layer + 1).filter(|next| sweeps && has_room(next));
        wanted.extend(next.into_iter().flat_map(|next| next.ids.clone()));
        let fetch_ahead = self.admit(&wanted);
        let release = self.shrink_sparing(room_bytes.saturating_sub(margin_bytes), &wanted);
        Orders { release, margin_bytes, fetch, fetch_ahead }
    }

    /// Returns the experts to release.
    pub fn shrink_to(&mut self, room_bytes: u64) -> Vec<ExpertId> {
        self.shrink_sparing(room_bytes, &[])
    }

    fn shrink_sparing(&mut self, room_bytes: u64, spared: &[ExpertId]) -> Vec<ExpertId> {
        let mut released = Vec::new();
        for &(_, id) in self.held.iter().filter(|(_, id)| !spared.contains(id)) {
            if self.held_bytes <= room_bytes {
                break;
            }
            self.held_bytes -= self.table.layer_of(id).expert_bytes;
            released.push(id);
        }
        released.iter().for_each(|&id| _ = self.held.remove(&self.key(id)));
        released
    }

    /// Adds `ids` to the cache, and returns those that were not in it.
    fn admit(&mut self, ids: &[ExpertId]) -> Vec<ExpertId> {
        let new = Vec::from_iter(ids.iter().copied().filter(|&id| self.held.insert(self.key(id))));
        self.held_bytes += new.iter().map(|&id| self.table.layer_of(id).expert_bytes).sum::<u64>();
        new
    }

    fn count_use(&mut self, id: ExpertId, weight: f64) {
        let was_held = self.held.remove(&self.key(id));
        let before = (self.scores[id] - self.now).exp2();
        self.scores[id] = self.now + (before + weight).log2();
        if was_held {
            self.held.insert(self.key(id));
        }
    }

    fn key(&self, id: ExpertId) -> (u64, ExpertId) {
        (self.scores[id].to_bits(), id)
    }
}
