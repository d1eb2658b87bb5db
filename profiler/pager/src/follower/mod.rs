//! Streams the unlocked weights through a window that moves with the engine's scan. They are read
//! in large requests ahead of it and released behind it, so the kernel never chooses what to evict.
//!
//! The engine's position comes from its page table: a released chunk stays unmapped there until the
//! engine touches it again.
//!
//! [`Follower`] only decides. All kernel access goes through [`Paging`], which tests simulate.

mod streaming;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

pub use streaming::Streamer;

use faultscope_analysis::advice::pin::{BEHIND_CHUNKS, ahead_chunks};

const ACTIVE_PAUSE: Duration = Duration::from_micros(500);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const IDLE_AFTER: Duration = Duration::from_millis(500);
/// After this long without progress, the whole scan is searched for the engine's position.
const LOST_AFTER: Duration = Duration::from_millis(20);
/// The engine must use this much CPU time per chunk between searches, about ten times what a search
/// costs. So a nearly idle engine is rarely searched for.
const SEARCH_CPU_TIME_A_CHUNK: Duration = Duration::from_micros(20);

/// After a jump the window grows again as for a scan of this many times what has been followed, since
/// all that was read ahead is wasted at the next jump.
const RAMP: usize = 8;

/// What a follower can see and do. A chunk is an index into the plan's chunks.
pub trait Paging {
    fn now(&self) -> Instant;
    fn engine_cpu_time(&self) -> Duration;
    /// Whether the engine has touched the chunk since it was last released.
    fn has_mapped(&self, chunk: usize) -> bool;
    /// Starts reading the chunk into the page cache.
    fn fetch(&mut self, chunk: usize);
    /// Starts removing the chunk from the engine's page table and from the page cache.
    fn release(&mut self, chunk: usize);
    /// Whether its release has not finished yet.
    fn is_leaving(&self, chunk: usize) -> bool;
}

pub struct Follower<'a> {
    /// The chunks that every step uses, in order of use.
    scan: &'a [usize],
    /// The part of the scan that is not locked.
    ring: Vec<usize>,
    /// The chunks below this number are locked.
    locked: usize,
    /// The index in `ring` that the engine will reach next.
    next: usize,
    /// The chunks that were fetched, and that the engine has not reached.
    ahead: Vec<usize>,
    /// The chunks that the engine has passed, and that are not released yet, oldest first.
    behind: VecDeque<usize>,
    /// How many chunks the engine has gone through in the expected order since it last jumped.
    followed: usize,
    moved_at: Instant,
    searched_at: Instant,
    /// The engine's CPU time at the last search.
    searched_at_cpu: Duration,
}

impl<'a> Follower<'a> {
    pub fn new(scan: &'a [usize], now: Instant) -> Self {
        let (ring, ahead, behind) = (scan.to_vec(), Vec::new(), VecDeque::new());
        Self {
            scan,
            ring,
            locked: 0,
            next: 0,
            ahead,
            behind,
            followed: 0,
            moved_at: now,
            searched_at: now,
            searched_at_cpu: Duration::ZERO,
        }
    }

    /// Returns how long to wait before the next call.
    pub fn follow(&mut self, paging: &mut impl Paging, locked: usize) -> Duration {
        if locked != self.locked {
            self.resize(locked);
        }
        let ahead_chunks = ahead_chunks(self.scan.len().min(self.followed * RAMP));
        if self.ring.len() <= ahead_chunks + BEHIND_CHUNKS {
            return IDLE_PAUSE;
        }
        let near = (2 * ahead_chunks).min(self.ring.len() - BEHIND_CHUNKS);
        if let Some(last) = self.reached(paging, near).last() {
            self.followed += last + 1;
            self.advance(last + 1, paging.now());
        } else if self.is_lost(paging) {
            self.search(paging);
        }
        let wanted = self.wanted(paging, ahead_chunks);
        for &chunk in wanted.iter().filter(|chunk| !self.ahead.contains(chunk)) {
            paging.fetch(chunk);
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
            paging.release(oldest);
        }
        if paging.now() - self.moved_at < IDLE_AFTER { ACTIVE_PAUSE } else { IDLE_PAUSE }
    }

    /// The chunks to have ahead. While releases lag, their memory is not free, and the kernel would
    /// make room for each new fetch by evicting an earlier one.
    fn wanted(&self, paging: &impl Paging, count: usize) -> Vec<usize> {
        let has_room = self.ring.iter().filter(|&&chunk| paging.is_leaving(chunk)).count() < count;
        let may_fetch = |chunk| has_room && !paging.is_leaving(chunk);
        let upcoming = (0..count).map(|steps| self.chunk(steps));
        upcoming.filter(|&chunk| self.ahead.contains(&chunk) || may_fetch(chunk)).collect()
    }

    fn is_lost(&self, paging: &impl Paging) -> bool {
        let cost = SEARCH_CPU_TIME_A_CHUNK * self.ring.len() as u32;
        paging.now() - self.moved_at.max(self.searched_at) > LOST_AFTER
            && paging.engine_cpu_time() >= self.searched_at_cpu + cost
    }

    fn chunk(&self, steps: usize) -> usize {
        self.ring[(self.next + steps) % self.ring.len()]
    }

    /// Which of the next `count` chunks the engine has newly touched, as steps from `next`.
    fn reached(&self, paging: &impl Paging, count: usize) -> Vec<usize> {
        let is_passed = |chunk| self.behind.contains(&chunk) || paging.is_leaving(chunk);
        let is_new = |chunk| !is_passed(chunk) && paging.has_mapped(chunk);
        (0..count).filter(|&steps| is_new(self.chunk(steps))).collect()
    }

    fn advance(&mut self, steps: usize, now: Instant) {
        for chunk in Vec::from_iter((0..steps).map(|step| self.chunk(step))) {
            self.behind.retain(|&other| other != chunk);
            self.behind.push_back(chunk);
        }
        self.next = (self.next + steps) % self.ring.len();
        self.moved_at = now;
    }

    /// Takes the end of the longest mapped stretch as the engine's position, and releases the other
    /// mapped chunks as stale.
    fn search(&mut self, paging: &mut impl Paging) {
        let strays = self.reached(paging, self.ring.len());
        let longest = strays.chunk_by(|a, b| b - a <= 2).max_by_key(|stretch| stretch.len());
        let current = longest.unwrap_or_default();
        for steps in strays.iter().filter(|steps| !current.contains(steps)) {
            paging.release(self.chunk(*steps));
        }
        if let (Some(first), Some(last)) = (current.first(), current.last()) {
            self.followed = 0;
            self.next = (self.next + first) % self.ring.len();
            self.advance(last - first + 1, paging.now());
        }
        (self.searched_at, self.searched_at_cpu) = (paging.now(), paging.engine_cpu_time());
    }

    fn resize(&mut self, locked: usize) {
        let upcoming = self.ring.get(self.next).copied();
        let before = self.scan.iter().take_while(|&&chunk| Some(chunk) != upcoming);
        let passed = before.filter(|&&chunk| chunk >= locked).count();
        self.ring = self.scan.iter().copied().filter(|&chunk| chunk >= locked).collect();
        (self.locked, self.next) = (locked, passed % self.ring.len().max(1));
    }
}
