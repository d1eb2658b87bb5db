//! Carries out a follower's decisions on a running engine.

use std::{sync::mpsc, time::Instant};

use crate::{
    advice::pin::Chunk,
    pager::{engine::Engine, follower::Paging, mapping::Mapping},
};

pub struct Streaming<'a> {
    pub engine: &'a Engine,
    pub chunks: &'a [Chunk],
    pub mappings: &'a [Mapping],
    /// The queue of the threads that read.
    pub fetches: &'a mpsc::Sender<usize>,
}

impl Paging for Streaming<'_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn has_mapped(&self, chunk: usize) -> bool {
        self.engine.has_mapped(&self.chunks[chunk])
    }

    fn fetch(&mut self, chunk: usize) {
        let _ = self.fetches.send(chunk);
    }

    fn release(&mut self, chunk: usize) {
        let chunk = &self.chunks[chunk];
        // The kernel pages out only what one process maps.
        self.mappings[chunk.file].unmap(&chunk.bytes);
        self.engine.page_out(chunk);
        self.mappings[chunk.file].evict(&chunk.bytes);
    }
}
