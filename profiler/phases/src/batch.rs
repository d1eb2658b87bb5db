//! Tells a batch's prompt tokens from its generated ones.

use std::collections::BTreeMap;

/// The entries that one call of a step function processes.
#[derive(Default)]
pub struct Batch {
    tokens_by_sequence: BTreeMap<u32, u64>,
    embeddings: u64,
}

impl Batch {
    pub fn add_tokens(&mut self, sequence: u32, count: u64) {
        *self.tokens_by_sequence.entry(sequence).or_default() += count;
    }

    /// An embedding encodes part of an image or of audio, so it is always part of a prompt.
    pub fn add_embedding(&mut self) {
        self.embeddings += 1;
    }

    pub fn size(&self) -> u64 {
        self.tokens_by_sequence.values().sum::<u64>() + self.embeddings
    }

    /// The tokens of each sequence. `None` for sequence 0 alone, the default, which is not stored.
    pub fn sequences(&self) -> Option<Vec<(u32, u64)>> {
        let is_usual = self.embeddings == 0 && self.tokens_by_sequence.keys().eq([&0]);
        (!is_usual).then(|| self.tokens_by_sequence.clone().into_iter().collect())
    }

    /// A sequence that is generating needs each token's result before it has the next, so it has
    /// exactly one token in a batch.
    pub fn generated(&self) -> u64 {
        self.tokens_by_sequence.values().filter(|&&tokens| tokens == 1).count() as u64
    }
}
