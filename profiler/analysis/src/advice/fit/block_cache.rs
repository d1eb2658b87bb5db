//! A simplified model of the kernel's page cache, in file blocks.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    ops::Range,
};

/// One for the accessed bit, and one for the active list.
const MAX_REPRIEVES: u8 = 2;

/// A file and a block of it.
type Block = (usize, u64);

/// Second-chance eviction: the oldest block is evicted, or requeued if it was used.
pub struct BlockCache {
    capacity: usize,
    reprieves: HashMap<Block, u8>,
    oldest_first: VecDeque<Block>,
}

impl BlockCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, reprieves: HashMap::new(), oldest_first: VecDeque::new() }
    }

    /// If a block of `used` is missing, all of `around` is loaded. Returns how many blocks were.
    pub fn touch(&mut self, file: usize, used: Range<u64>, around: Range<u64>) -> u64 {
        let is_hit = used.clone().all(|block| self.reprieves.contains_key(&(file, block)));
        let mut loaded = 0;
        for block in around.filter(|_| !is_hit) {
            if let Entry::Vacant(place) = self.reprieves.entry((file, block)) {
                place.insert(0);
                self.oldest_first.push_back((file, block));
                loaded += 1;
            }
        }
        for block in used {
            self.reprieves
                .entry((file, block))
                .and_modify(|own| *own = MAX_REPRIEVES.min(*own + 1));
        }
        self.reclaim();
        loaded
    }

    fn reclaim(&mut self) {
        while self.reprieves.len() > self.capacity
            && let Some(block) = self.oldest_first.pop_front()
        {
            if let Some(left @ 1..) = self.reprieves.remove(&block) {
                self.reprieves.insert(block, left - 1);
                self.oldest_first.push_back(block);
            }
        }
    }
}
