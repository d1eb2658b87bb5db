//! Picks out the register that may point at a copy of weights whose place is unknown.
//!
//! Such a copy lies in memory that the process first touched after it opened a model. So do its
//! activations, but they are small and in use all the time, while any one block of weights is seen
//! only rarely.

use std::collections::HashMap;

use faultscope_trace::HEAP_BLOCK_BYTES;
use rangemap::RangeSet;

/// The most that one fault can map, with 4 KiB pages.
const ZONE_BYTES: u64 = 2 << 20;
/// A block is too busy for weights if it has this many times its share of the samples, and a few more.
const BUSY_TIMES_SHARE: u64 = 8;
const CHANCE_SAMPLES: u64 = 3;
/// Counts are halved after this many samples, so that memory which is put to a new use is judged anew.
const REMEMBERED_SAMPLES: u64 = 1 << 14;
/// The number of the first block that is recorded. Others are numbered from it, so that no address is.
const FIRST_BLOCK: u64 = 1 << 40;

#[derive(Clone, Default)]
pub struct Heap {
    addresses: RangeSet<u64>,
    last_zone: u64,
    /// By block: the samples in which a register pointed into it.
    hits: HashMap<u64, u32>,
    samples: u64,
    origin: Option<u64>,
    pub model_bytes: u64,
}

impl Heap {
    pub fn with_addresses(addresses: RangeSet<u64>) -> Self {
        Self { addresses, ..Self::default() }
    }

    pub fn note_fault(&mut self, address: u64) {
        let zone = address / ZONE_BYTES;
        if std::mem::replace(&mut self.last_zone, zone) != zone {
            self.addresses
                .insert(zone * ZONE_BYTES..(zone * ZONE_BYTES).saturating_add(ZONE_BYTES));
        }
    }

    /// Called for a whole batch of samples before any is judged, so that busy blocks are known at once.
    pub fn count(&mut self, values: &[u64]) {
        // Faults that came before these samples may not have been seen yet, so any pointer counts.
        let mut blocks = Vec::from_iter(
            values.iter().filter(|&&value| may_point(value)).map(|value| value / HEAP_BLOCK_BYTES),
        );
        blocks.sort_unstable();
        blocks.dedup();
        blocks.into_iter().for_each(|block| *self.hits.entry(block).or_default() += 1);
        self.samples += 1;
        if self.samples == REMEMBERED_SAMPLES {
            self.samples /= 2;
            self.hits.retain(|_, hits| std::mem::replace(hits, *hits / 2) > 1);
        }
    }

    /// The number of the least busy block that one of the values points into.
    pub fn quietest_block(&mut self, values: impl Iterator<Item = u64>) -> Option<u64> {
        let blocks = values
            .filter(|value| self.addresses.contains(value))
            .map(|value| value / HEAP_BLOCK_BYTES);
        let (hits, block) =
            blocks.map(|block| (self.hits.get(&block).copied().unwrap_or(0), block)).min()?;
        let busy = CHANCE_SAMPLES
            + self.samples * BUSY_TIMES_SHARE * HEAP_BLOCK_BYTES / self.model_bytes.max(1);
        (u64::from(hits) <= busy).then(|| FIRST_BLOCK + block - *self.origin.get_or_insert(block))
    }
}

fn may_point(value: u64) -> bool {
    (ZONE_BYTES..1 << 48).contains(&value)
}
