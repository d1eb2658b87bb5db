//! Tells a batch's prompt tokens from its generated ones.

use std::collections::BTreeMap;

/// The entries that one call of a step function processes.
#[derive(Default)]
pub struct Batch {
    tokens_by_sequence: BTreeMap<u32, u64>,
    embeddings: u64,
    /// The sequences that are known to be in a prompt, each with whether it starts afresh.
    prompts: BTreeMap<u32, bool>,
}

impl Batch {
    pub fn add_tokens(&mut self, sequence: u32, count: u64) {
        *self.tokens_by_sequence.entry(sequence).or_default() += count;
    }

    /// An embedding encodes part of an image or of audio, so it is always part of a prompt.
    pub fn add_embedding(&mut self) {
        self.embeddings += 1;
    }

    /// Takes this batch's sequences out of those that are announced to have a prompt next.
    pub fn claim_prompts(&mut self, announced: &mut BTreeMap<u32, bool>) {
        self.prompts = announced
            .extract_if(.., |sequence, _| self.tokens_by_sequence.contains_key(sequence))
            .collect();
    }

    pub fn prompts(&self) -> impl Iterator<Item = (u32, bool)> {
        self.prompts.iter().map(|(&sequence, &is_from_start)| (sequence, is_from_start))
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
        let lone = self.tokens_by_sequence.iter().filter(|(_, tokens)| **tokens == 1);
        lone.filter(|(sequence, _)| !self.prompts.contains_key(sequence)).count() as u64
    }
}
