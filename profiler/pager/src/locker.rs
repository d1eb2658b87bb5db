//! Locks as much of a plan as there is room for, and unlocks it again as the engine's memory grows.
//!
//! Where locking is not allowed, it only keeps the count. Those chunks stay all the same, because the
//! pager releases as much as it fetches, and so the kernel has no reason to evict them.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use faultscope_analysis::advice::pin::{CHUNK_BYTES, HEADROOM_BYTES, PinPlan};

use super::{admission::refusal, mapping::Mapping, room::Room};

/// Other processes can take memory while the engine sleeps. While it runs, the locker is woken
/// sooner.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// How much of a plan to lock.
#[derive(Clone, Copy)]
pub enum Goal {
    /// As much as fits beside the window that streams the rest, up to `most_chunks`.
    Scan { most_chunks: usize },
    /// Up to `most_bytes` of the dense weights, always leaving room for one layer's experts.
    BesideExperts { most_bytes: u64, layer_bytes: u64 },
}

/// The locker thread's state, shared with the other threads.
#[derive(Default)]
pub struct Locked {
    /// How many chunks are locked, counted from the start of the plan.
    pub count: AtomicUsize,
    /// The room when the locker last went to sleep; `None` until the initial locking has finished.
    pub room_bytes: Mutex<Option<u64>>,
    /// The room that would remain with the whole plan locked.
    pub slack_bytes: AtomicU64,
    pub should_end: AtomicBool,
}

impl Locked {
    pub fn room_bytes(&self) -> Option<u64> {
        *self.room_bytes.lock().ok()?
    }
}

pub struct Locker<'a> {
    pub plan: &'a PinPlan,
    pub mappings: &'a [Mapping],
    pub room: &'a Room,
    pub goal: Goal,
    pub locks: bool,
    pub locked: &'a Locked,
}

impl Locker<'_> {
    /// Unlocks everything before it returns. Unparking its thread makes it measure the room again.
    pub fn run(&self) -> Result<()> {
        let outcome = self.keep_locked();
        self.locked.should_end.store(true, Relaxed);
        self.mappings.iter().for_each(Mapping::unlock_all);
        outcome
    }

    fn keep_locked(&self) -> Result<()> {
        let (mut count, mut locked_bytes) = (0, 0);
        let all_bytes = self.plan.bytes(0..self.plan.chunks.len());
        while !self.locked.should_end.load(Relaxed) {
            let room_bytes = self.room.bytes(if self.locks { locked_bytes } else { 0 });
            let allowed = self.allowed(room_bytes);
            while count > allowed {
                count -= 1;
                let chunk = &self.plan.chunks[count];
                self.mappings[chunk.file].unlock(&chunk.bytes);
                locked_bytes -= chunk.bytes.end - chunk.bytes.start;
            }
            self.locked.count.store(count, Relaxed);
            // The margin stops a fluctuating heap from locking and unlocking the same chunk
            // repeatedly.
            let wanted = self.allowed(room_bytes.saturating_sub(CHUNK_BYTES / 4));
            if !self.locks && count < wanted {
                (count, locked_bytes) = (wanted, self.plan.bytes(0..wanted));
                continue;
            }
            if count < wanted {
                let chunk = &self.plan.chunks[count];
                locked_bytes += chunk.bytes.end - chunk.bytes.start;
                let outcome = self.mappings[chunk.file].lock(&chunk.bytes);
                outcome.map_err(|error| refusal(locked_bytes, &error))?;
                count += 1;
                continue;
            }
            let slack_bytes = match self.goal {
                Goal::Scan { .. } => room_bytes.saturating_sub(all_bytes),
                Goal::BesideExperts { .. } => 0,
            };
            self.locked.slack_bytes.store(slack_bytes, Relaxed);
            if let Ok(mut shown) = self.locked.room_bytes.lock() {
                *shown = Some(room_bytes);
            }
            thread::park_timeout(RECHECK_EVERY);
        }
        Ok(())
    }

    /// Without locks the reserve is doubled, since each time that memory runs out, the kernel would
    /// evict weights that were to stay.
    fn lockable(&self, room_bytes: u64) -> usize {
        let count = self.plan.lockable(room_bytes);
        match self.locks || count >= self.plan.scan.len() {
            true => count,
            false => self.plan.lockable(room_bytes.saturating_sub(self.plan.reserve_bytes())),
        }
    }

    fn allowed(&self, room_bytes: u64) -> usize {
        let free_bytes = room_bytes.saturating_sub(HEADROOM_BYTES);
        match self.goal {
            Goal::Scan { most_chunks } => {
                let is_given = most_chunks < self.plan.chunks.len();
                match is_given && most_chunks as u64 <= free_bytes / CHUNK_BYTES {
                    true => most_chunks,
                    false => self.lockable(room_bytes).min(most_chunks),
                }
            }
            Goal::BesideExperts { most_bytes, layer_bytes } => {
                self.plan.within(free_bytes.saturating_sub(layer_bytes).min(most_bytes))
            }
        }
    }
}
