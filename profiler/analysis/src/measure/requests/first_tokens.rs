//! A histogram of the requests' times to their first tokens.

#[derive(Clone, Debug, Default)]
pub struct FirstTokens {
    /// The last bucket counts those that are slower than the highest edge.
    pub counts: [u64; Self::EDGES_NS.len() + 1],
    pub sum_ns: u64,
}

impl FirstTokens {
    /// The upper edges of the buckets, from 25 ms to 51 s.
    pub const EDGES_NS: [u64; 12] = {
        let (mut edges, mut bucket) = ([25_000_000; 12], 1);
        while bucket < edges.len() {
            edges[bucket] = 2 * edges[bucket - 1];
            bucket += 1;
        }
        edges
    };

    pub(super) fn record(&mut self, time_ns: u64) {
        self.counts[Self::EDGES_NS.partition_point(|&edge| edge < time_ns)] += 1;
        self.sum_ns = self.sum_ns.saturating_add(time_ns);
    }
}
