//! The order in which a span first touched a mapping that it found empty.
//!
//! Each fault maps a whole block, so the next fault is in another block. A touch extends a run if
//! its neighbour in the file was touched shortly before it.

use std::collections::HashSet;

use super::{Direction, Pattern, UseScans, scan, tally::Tally};

/// The least that a fault maps.
const BLOCK_BYTES: u64 = 64 << 10;
/// The most, with 4 KiB pages.
const LARGE_BLOCK_BYTES: u64 = 2 << 20;
/// Threads, and tensors used out of file order, put this many other touches between two of a run.
const MAX_BETWEEN: usize = 16;
/// With few touches the limit is their count / this, so that chance does not pass for order.
const BETWEEN_DIVISOR: usize = 24;
const MIN_TOUCHES: usize = 4;

#[derive(Default)]
pub struct TouchOrder {
    /// In order of time.
    blocks: Vec<u64>,
    seen: HashSet<u64>,
}

impl TouchOrder {
    pub fn add(&mut self, offset: u64) {
        if self.seen.insert(offset / BLOCK_BYTES) {
            self.blocks.push(offset / BLOCK_BYTES);
        }
    }

    /// Its `loaded` bytes are those touched.
    pub fn into_tally(self) -> Tally {
        let mut tally = Tally::default();
        if self.blocks.len() < MIN_TOUCHES {
            return tally;
        }
        let mut by_offset = Vec::from_iter(self.blocks.iter().copied().zip(0usize..));
        by_offset.sort_unstable();
        let reach = (by_offset.len() / BETWEEN_DIVISOR).clamp(1, MAX_BETWEEN);
        tally.runs = 1;
        for pair in by_offset.windows(2) {
            let ((lower, lower_turn), (upper, upper_turn)) = (pair[0], pair[1]);
            let bytes = ((upper - lower) * BLOCK_BYTES).min(LARGE_BLOCK_BYTES);
            tally.sums.loaded += bytes;
            match lower_turn.abs_diff(upper_turn) <= reach {
                true if lower_turn < upper_turn => tally.forward_bytes += bytes,
                true => tally.backward_bytes += bytes,
                false => tally.runs += 1,
            }
        }
        tally
    }
}

/// `None` with too few touches.
pub fn describe(touches: &Tally) -> Option<(Pattern, UseScans)> {
    let scans = scan::scans(touches, touches.sums.loaded)?;
    let pattern = match scans.direction {
        Direction::Forward => Pattern::Sequential,
        Direction::None => Pattern::Random,
        Direction::Backward | Direction::Mixed => Pattern::Mixed,
    };
    Some((pattern, UseScans { runs: scans.runs, direction: scans.direction }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(blocks: impl IntoIterator<Item = u64>) -> Option<(Pattern, u64, Direction)> {
        let mut order = TouchOrder::default();
        blocks.into_iter().for_each(|block| order.add(block * BLOCK_BYTES));
        describe(&order.into_tally()).map(|(pattern, scans)| (pattern, scans.runs, scans.direction))
    }

    #[test]
    fn threads_and_second_passes_do_not_hide_a_direction() {
        assert_eq!(of((0..500).chain(0..500)), Some((Pattern::Sequential, 1, Direction::Forward)));
        assert_eq!(of((0..500).rev()), Some((Pattern::Mixed, 1, Direction::Backward)));
        let four_threads = (0..500).map(|turn| turn % 4 * 125 + turn / 4);
        assert_eq!(of(four_threads), Some((Pattern::Sequential, 4, Direction::Forward)));
        assert_eq!(of((0..509).map(|turn| turn * 197 % 509)).unwrap().0, Pattern::Random);
        assert_eq!(of(0..3), None);
    }
}
