//! Locks weights in memory beside an engine, and streams the rest past it.

mod admission;
mod streaming;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

pub use admission::Request;
use admission::refusal;
use anyhow::Result;
use streaming::Streaming;

use super::{engine::Engine, follower::Follower, mapping::Mapping, room::Room};
use crate::{
    advice::pin::{CHUNK_BYTES, HEADROOM_BYTES, PinPlan},
    sys::{proc, stat::StatKey},
    trace::paging::Pinning,
};

/// An engine that fills new memory as fast as it can takes longer than this to use up the reserve.
const ROOM_EVERY: Duration = Duration::from_millis(5);
const ENGINE_EVERY: Duration = Duration::from_millis(100);
pub(super) const READERS: usize = 2;

pub struct Pinner {
    plan: PinPlan,
    mappings: Vec<Mapping>,
    keys: Vec<StatKey>,
    room: Room,
    /// The engine's own memory at its peak, if a trace shows it.
    expected_bytes: u64,
    most_chunks: usize,
    engine: Option<u32>,
    reads_ahead: bool,
    /// What falls short of the request, and why.
    pub remarks: Vec<String>,
}

impl Pinner {
    /// Runs until `stop` is set or the engine ends. `on_locked` is called when locking first pauses.
    pub fn run(&self, stop: &AtomicBool, on_locked: impl FnOnce(&Pinning)) -> Result<Pinning> {
        let (locked, is_mapped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let (fetches, queue) = mpsc::channel();
        let queue = Mutex::new(queue);
        let next_fetch = || queue.lock().ok()?.recv().ok();
        thread::scope(|scope| {
            scope.spawn(|| self.follow(stop, &locked, &is_mapped, fetches));
            for _ in 0..READERS {
                scope.spawn(|| {
                    while let Some(chunk) = next_fetch().map(|index| &self.plan.chunks[index]) {
                        self.mappings[chunk.file].fetch(&chunk.bytes);
                    }
                });
            }
            let pinning = self.keep_locked(stop, &locked, &is_mapped, on_locked);
            stop.store(true, Relaxed);
            pinning
        })
    }

    /// Locks as much as there is room for, and gives it back as the engine grows.
    fn keep_locked(
        &self,
        stop: &AtomicBool,
        locked: &AtomicUsize,
        is_mapped: &AtomicBool,
        on_locked: impl FnOnce(&Pinning),
    ) -> Result<Pinning> {
        let (mut on_locked, mut tightest) = (Some(on_locked), None::<Pinning>);
        let mut count = 0;
        loop {
            let room_bytes = self.room.bytes(count as u64 * CHUNK_BYTES, self.expected_bytes);
            let allowed = |slack| {
                let bytes = room_bytes.saturating_sub(slack);
                let is_given = self.most_chunks < self.plan.chunks.len();
                let fitting = (bytes.saturating_sub(HEADROOM_BYTES) / CHUNK_BYTES) as usize;
                if is_given && self.most_chunks <= fitting {
                    self.most_chunks
                } else {
                    self.plan.lockable(bytes).min(self.most_chunks)
                }
            };
            while count > allowed(0) {
                count -= 1;
                let chunk = &self.plan.chunks[count];
                self.mappings[chunk.file].unlock(&chunk.bytes);
            }
            locked.store(count, Relaxed);
            let state = || Pinning {
                locked_bytes: self.plan.bytes(0..count),
                streamed_bytes: self.plan.bytes(count..self.plan.scan.len()),
                reads_ahead: self.reads_ahead,
                room_bytes: self.room.is_limited().then_some(room_bytes),
            };
            if stop.load(Relaxed) {
                return Ok(tightest.unwrap_or_else(state));
            }
            // The slack keeps a heap that wavers from locking and unlocking the same chunk.
            if count < allowed(CHUNK_BYTES / 4) {
                let chunk = &self.plan.chunks[count];
                self.mappings[chunk.file]
                    .lock(&chunk.bytes)
                    .map_err(|error| refusal(self.plan.bytes(0..count + 1), &error))?;
                count += 1;
                continue;
            }
            on_locked.take().into_iter().for_each(|on_locked| on_locked(&state()));
            if is_mapped.load(Relaxed)
                && tightest.as_ref().is_none_or(|pinning| Some(room_bytes) < pinning.room_bytes)
            {
                tightest = Some(state());
            }
            thread::sleep(ROOM_EVERY);
        }
    }

    fn follow(
        &self,
        stop: &AtomicBool,
        locked: &AtomicUsize,
        is_mapped: &AtomicBool,
        fetches: mpsc::Sender<usize>,
    ) {
        let Some(root) = self.engine else { return };
        let mut follower = Follower::new(&self.plan.scan, Instant::now());
        let (chunks, mappings, fetches) = (&self.plan.chunks, &self.mappings, &fetches);
        let mut engine: Option<Engine> = None;
        while !stop.load(Relaxed) {
            if proc::text(root, "status").map_or(true, |status| status.contains("(zombie)")) {
                return stop.store(true, Relaxed);
            }
            // The engine's mappings may have changed. Looking for another process costs far more.
            engine = engine
                .and_then(|engine| Engine::of(engine.pid, &self.keys))
                .or_else(|| Engine::find(root, &self.keys));
            let since = Instant::now();
            is_mapped.store(engine.is_some(), Relaxed);
            while since.elapsed() < ENGINE_EVERY && !stop.load(Relaxed) {
                let followed = engine.as_ref().filter(|_| self.reads_ahead);
                let pause = followed.map_or(ROOM_EVERY, |engine| {
                    let mut streaming = Streaming { engine, chunks, mappings, fetches };
                    follower.follow(&mut streaming, locked.load(Relaxed))
                });
                thread::sleep(pause);
            }
        }
    }
}
