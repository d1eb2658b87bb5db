//! Applies a follower's decisions to a running engine.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
        mpsc,
    },
    thread::Scope,
    time::{Duration, Instant},
};

use faultscope_analysis::advice::pin::{Chunk, PinPlan};
use faultscope_sys::scheduling;

use super::{Follower, Paging};
use crate::{Pager, engine::Engine, locker::Locked, readers::Readers, watch::Watch};

pub struct Streamer<'a, 'p> {
    follower: Follower<'a>,
    plan: &'a PinPlan,
    pager: &'p Pager,
    readers: &'a Readers<'p>,
    releases: Releases,
}

impl<'a, 'p> Streamer<'a, 'p> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        plan: &'a PinPlan,
        pager: &'p Pager,
        readers: &'a Readers<'p>,
    ) -> Self {
        scheduling::hasten_this_thread();
        let releases = Releases::start(scope, &plan.chunks, pager);
        Self { follower: Follower::new(&plan.scan, Instant::now()), plan, pager, readers, releases }
    }

    /// False until the initial locking has finished, since an unlocked chunk may still get locked.
    pub fn has_work(&self, locked: &Locked) -> bool {
        locked.room_bytes().is_some() && locked.count.load(Relaxed) < self.plan.scan.len()
    }

    /// Returns how long to wait before the next call.
    pub fn follow(&mut self, engine: &Arc<Engine>, watch: &Watch, locked: &Locked) -> Duration {
        if !watch.has_run_lately() {
            return Duration::MAX;
        }
        let Self { follower, plan, pager, readers, releases } = self;
        let cpu_time = watch.cpu_time();
        let mut streaming =
            Streaming { engine, cpu_time, chunks: &plan.chunks, pager, readers, releases };
        follower.follow(&mut streaming, locked.count.load(Relaxed))
    }
}

struct Streaming<'a, 'p> {
    engine: &'a Arc<Engine>,
    releases: &'a Releases,
    cpu_time: Duration,
    chunks: &'a [Chunk],
    pager: &'p Pager,
    readers: &'a Readers<'p>,
}

impl Paging for Streaming<'_, '_> {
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
        let Chunk { file, bytes, .. } = &self.chunks[chunk];
        self.readers.read_soon(&self.pager.by_chunk[*file], bytes.clone());
    }

    fn release(&mut self, chunk: usize) {
        self.releases.ask(self.engine, chunk);
    }

    fn is_leaving(&self, chunk: usize) -> bool {
        self.releases.is_pending[chunk].load(Acquire)
    }
}

/// Releases have a thread of their own, since the follower must never wait for the engine's agent.
struct Releases {
    queue: mpsc::Sender<(Arc<Engine>, usize)>,
    /// For each chunk of the plan.
    is_pending: Arc<[AtomicBool]>,
}

impl Releases {
    fn start<'a>(scope: &'a Scope<'a, '_>, chunks: &'a [Chunk], pager: &'a Pager) -> Self {
        let (queue, asked) = mpsc::channel::<(Arc<Engine>, usize)>();
        let releases = Self { queue, is_pending: chunks.iter().map(|_| false.into()).collect() };
        let is_pending = releases.is_pending.clone();
        scope.spawn(move || {
            while let Ok((engine, first)) = asked.recv() {
                let others = asked.try_iter().map(|(_, chunk)| chunk);
                let batch = Vec::from_iter([first].into_iter().chain(others));
                let leaving = batch.iter().map(|&chunk| &chunks[chunk]);
                pager.release(&engine, &Vec::from_iter(leaving.clone().map(Chunk::extent)));
                // The kernel skips pages that are busy, and those would look newly touched.
                let skipped = leaving.filter(|chunk| engine.has_mapped(chunk));
                pager.release(&engine, &Vec::from_iter(skipped.map(Chunk::extent)));
                batch.iter().for_each(|&chunk| is_pending[chunk].store(false, Release));
            }
        });
        releases
    }

    fn ask(&self, engine: &Arc<Engine>, chunk: usize) {
        if !self.is_pending[chunk].swap(true, Relaxed) {
            let _ = self.queue.send((engine.clone(), chunk));
        }
    }
}
