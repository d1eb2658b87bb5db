//! Applies a follower's decisions to a running engine.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed, mpsc},
    thread::Scope,
    time::{Duration, Instant},
};

use faultscope_analysis::advice::pin::{Chunk, PinPlan};

use super::{Follower, Paging};
use crate::{engine::Engine, locker::Locked, mapping::Mapping, watch::Watch};

pub const READERS: usize = 2;

/// A follower and its reader threads, which exit when this is dropped.
pub struct Streamer<'a> {
    follower: Follower<'a>,
    plan: &'a PinPlan,
    mappings: &'a [Mapping],
    fetches: mpsc::Sender<usize>,
}

impl<'a> Streamer<'a> {
    pub fn start(scope: &'a Scope<'a, '_>, plan: &'a PinPlan, mappings: &'a [Mapping]) -> Self {
        let (fetches, queue) = mpsc::channel::<usize>();
        let queue = Arc::new(Mutex::new(queue));
        for queue in std::iter::repeat_n(queue, READERS) {
            let next = move || Some(&plan.chunks[queue.lock().ok()?.recv().ok()?]);
            scope.spawn(move || {
                std::iter::from_fn(next).for_each(|chunk| mappings[chunk.file].fetch(&chunk.bytes));
            });
        }
        Self { follower: Follower::new(&plan.scan, Instant::now()), plan, mappings, fetches }
    }

    /// False until the initial locking has finished, since an unlocked chunk may still get locked.
    pub fn has_work(&self, locked: &Locked) -> bool {
        locked.room_bytes().is_some() && locked.count.load(Relaxed) < self.plan.scan.len()
    }

    /// Returns how long to wait before the next call.
    pub fn follow(&mut self, engine: &Engine, watch: &Watch, locked: &Locked) -> Duration {
        if !watch.has_run_lately() {
            return Duration::MAX;
        }
        let Self { follower, plan, mappings, fetches } = self;
        let cpu_time = watch.cpu_time();
        let mut streaming = Streaming { engine, cpu_time, chunks: &plan.chunks, mappings, fetches };
        follower.follow(&mut streaming, locked.count.load(Relaxed))
    }
}

struct Streaming<'a> {
    engine: &'a Engine,
    cpu_time: Duration,
    chunks: &'a [Chunk],
    mappings: &'a [Mapping],
    fetches: &'a mpsc::Sender<usize>,
}

impl Paging for Streaming<'_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn engine_cpu_time(&self) -> Duration {
        self.cpu_time
    }

    fn has_mapped(&self, chunk: usize) -> bool {
        self.engine.has_mapped(&self.chunks[chunk])
    }

    fn fetch(&mut self, chunk: usize) {
        let _ = self.fetches.send(chunk);
    }

    fn release(&mut self, chunk: usize) {
        let chunk = &self.chunks[chunk];
        // `MADV_PAGEOUT` skips pages that several processes map, so drop our own mapping first.
        self.mappings[chunk.file].unmap(&chunk.bytes);
        self.engine.page_out(chunk.file, chunk.bytes.clone());
        self.mappings[chunk.file].evict(&chunk.bytes);
    }
}
