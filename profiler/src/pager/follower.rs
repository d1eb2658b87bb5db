//! Keeps a window of the weights that are not locked moving with the engine's scan: read in large
//! requests ahead of it, and released behind it, so that the kernel never has to choose.
//!
//! The engine's page table tells where it is. A released chunk is not mapped there, and is again
//! once the engine touches it.

use std::{
    collections::VecDeque,
    sync::mpsc,
    time::{Duration, Instant},
};

use super::{engine::Engine, mapping::Mapping};
use crate::advice::pin::{AHEAD_CHUNKS, BEHIND_CHUNKS, PinPlan};

const ACTIVE_PAUSE: Duration = Duration::from_micros(500);
const IDLE_PAUSE: Duration = Duration::from_millis(10);
const IDLE_AFTER: Duration = Duration::from_millis(500);
/// Without progress for this long, the engine is looked for in the whole scan.
const LOST_AFTER: Duration = Duration::from_millis(20);

pub struct Follower<'a> {
    plan: &'a PinPlan,
    mappings: &'a [Mapping],
    fetches: mpsc::Sender<usize>,
    /// The chunks that are not locked, in order of use, for `locked` that are.
    ring: Vec<usize>,
    locked: usize,
    /// The place in the ring that the engine reaches next.
    next: usize,
    ahead: Vec<usize>,
    behind: VecDeque<usize>,
    moved: Instant,
    searched: Instant,
}

impl<'a> Follower<'a> {
    pub fn new(plan: &'a PinPlan, mappings: &'a [Mapping], fetches: mpsc::Sender<usize>) -> Self {
        let (ring, now) = (plan.scan.clone(), Instant::now());
        let (ahead, behind) = Default::default();
        Self {
            plan,
            mappings,
            fetches,
            ring,
            locked: 0,
            next: 0,
            ahead,
            behind,
            moved: now,
            searched: now,
        }
    }

    /// Gives how long to wait before the next call.
    pub fn follow(&mut self, engine: &Engine, locked: usize) -> Duration {
        if locked != self.locked {
            self.resize(locked);
        }
        if self.ring.len() <= AHEAD_CHUNKS + BEHIND_CHUNKS {
            return IDLE_PAUSE;
        }
        let near = (2 * AHEAD_CHUNKS).min(self.ring.len() - BEHIND_CHUNKS);
        if let Some(last) = self.reached(engine, near).last() {
            self.advance(last + 1);
        } else if self.moved.max(self.searched).elapsed() > LOST_AFTER {
            self.search(engine);
        }
        let wanted = Vec::from_iter((0..AHEAD_CHUNKS).map(|steps| self.chunk(steps)));
        for &chunk in wanted.iter().filter(|chunk| !self.ahead.contains(chunk)) {
            let _ = self.fetches.send(chunk);
        }
        for chunk in std::mem::replace(&mut self.ahead, wanted) {
            if !self.ahead.contains(&chunk) && !self.behind.contains(&chunk) {
                self.behind.push_front(chunk);
            }
        }
        while self.behind.len() > BEHIND_CHUNKS {
            let Some(oldest) = self.behind.pop_front().filter(|&chunk| chunk >= locked) else {
                continue;
            };
            self.release(engine, oldest);
        }
        if self.moved.elapsed() < IDLE_AFTER { ACTIVE_PAUSE } else { IDLE_PAUSE }
    }

    fn chunk(&self, steps: usize) -> usize {
        self.ring[(self.next + steps) % self.ring.len()]
    }

    /// Which of the next `count` chunks the engine has newly touched, as steps from `next`.
    fn reached(&self, engine: &Engine, count: usize) -> Vec<usize> {
        let is_new =
            |chunk| !self.behind.contains(&chunk) && engine.has_mapped(&self.plan.chunks[chunk]);
        (0..count).filter(|&steps| is_new(self.chunk(steps))).collect()
    }

    fn advance(&mut self, steps: usize) {
        for chunk in Vec::from_iter((0..steps).map(|step| self.chunk(step))) {
            self.behind.retain(|&other| other != chunk);
            self.behind.push_back(chunk);
        }
        self.next = (self.next + steps) % self.ring.len();
        self.moved = Instant::now();
    }

    /// The engine stands at the end of the longest stretch that it has mapped. The rest is stale.
    fn search(&mut self, engine: &Engine) {
        let strays = self.reached(engine, self.ring.len());
        let longest = strays.chunk_by(|a, b| b - a <= 2).max_by_key(|stretch| stretch.len());
        let current = longest.unwrap_or_default();
        for steps in strays.iter().filter(|steps| !current.contains(steps)) {
            self.release(engine, self.chunk(*steps));
        }
        if let (Some(first), Some(last)) = (current.first(), current.last()) {
            self.next = (self.next + first) % self.ring.len();
            self.advance(last - first + 1);
        }
        self.searched = Instant::now();
    }

    fn release(&self, engine: &Engine, index: usize) {
        let chunk = &self.plan.chunks[index];
        // The kernel pages out only what one process maps.
        self.mappings[chunk.file].unmap(&chunk.bytes);
        engine.page_out(chunk);
        self.mappings[chunk.file].evict(&chunk.bytes);
    }

    fn resize(&mut self, locked: usize) {
        let upcoming = self.ring.get(self.next).copied();
        let before = self.plan.scan.iter().take_while(|&&chunk| Some(chunk) != upcoming);
        let passed = before.filter(|&&chunk| chunk >= locked).count();
        self.ring = self.plan.scan.iter().copied().filter(|&chunk| chunk >= locked).collect();
        (self.locked, self.next) = (locked, passed % self.ring.len().max(1));
    }
}
