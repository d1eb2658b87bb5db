//! Applies a follower's decisions to a running engine.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread::Scope,
    time::{Duration, Instant},
};

use faultscope_analysis::advice::pin::{Chunk, PinPlan};
use faultscope_sys::scheduling;

use super::{Follower, Paging};
use crate::{
    Pager, engine::Engine, locker::Locked, readers::Readers, reclaim::Extent, watch::Watch,
};

pub struct Streamer<'a, 'p> {
    follower: Follower<'a>,
    plan: &'a PinPlan,
    pager: &'p Pager,
    readers: &'a Readers<'p>,
    releases: mpsc::Sender<(Arc<Engine>, Extent)>,
}

impl<'a, 'p> Streamer<'a, 'p> {
    /// Releases have a thread of their own, since the follower must never wait for the engine's agent.
    pub fn start(
        scope: &'a Scope<'a, '_>,
        plan: &'a PinPlan,
        pager: &'p Pager,
        readers: &'a Readers<'p>,
    ) -> Self {
        let (releases, queue) = mpsc::channel::<(Arc<Engine>, Extent)>();
        scheduling::hasten_this_thread();
        scope.spawn(move || {
            while let Ok((engine, first)) = queue.recv() {
                let others = queue.try_iter().map(|(_, extent)| extent);
                pager.release(&engine, &Vec::from_iter([first].into_iter().chain(others)));
            }
        });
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
    releases: &'a mpsc::Sender<(Arc<Engine>, Extent)>,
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
        let _ = self.releases.send((self.engine.clone(), self.chunks[chunk].extent()));
    }
}
