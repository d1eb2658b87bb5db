//! Which weights to lock, and in what order the engine will want the others.

mod focus;
#[cfg(test)]
mod tests;
mod worth;

use std::{ops::Range, path::PathBuf};

pub use focus::Focus;
use rangemap::RangeSet;
pub use worth::{dense_bytes, embedding_tables, traced_file};

use faultscope_trace::Tensor;

use crate::{
    experts::{ExpertTable, Stack},
    measure::Report,
};

/// The size of one storage request, and the largest folio that most kernels make.
pub const CHUNK_BYTES: u64 = 2 << 20;
/// The fewest and the most chunks that are read before the scan reaches them.
const AHEAD_CHUNKS: [usize; 2] = [3, 12];
/// Chunks that are kept behind the scan, since a layer's tensors are not used in file order.
pub const BEHIND_CHUNKS: usize = 4;
/// For the engine's growth, its code and the kernel's own needs.
pub const HEADROOM_BYTES: u64 = 6 << 20;
/// A chunk worth this much is taken to be used by every step.
const DENSE: f64 = 0.5;
/// The order of use inside a transformer's layer.
const STAGES: [&[&str]; 9] = [
    &["attn_norm", "input_layernorm"],
    &["attn_q", "q_proj"],
    &["attn_k", "k_proj"],
    &["attn_v", "v_proj"],
    &["attn_o", "o_proj"],
    &["norm"],
    &["gate"],
    &["up", "fc1"],
    &["down", "fc2"],
];

/// A hundredth of the scan: a longer window rides out the pager's waits for a CPU, but is re-read.
pub fn ahead_chunks(scan_chunks: usize) -> usize {
    (scan_chunks / 100).clamp(AHEAD_CHUNKS[0], AHEAD_CHUNKS[1])
}

/// The part of the room for weights that stays unlocked: the headroom and the streaming window.
pub fn reserve_bytes(weight_bytes: u64) -> u64 {
    let window = ahead_chunks(weight_bytes.div_ceil(CHUNK_BYTES) as usize) + BEHIND_CHUNKS;
    HEADROOM_BYTES + window as u64 * CHUNK_BYTES
}

pub struct Weights {
    pub path: PathBuf,
    pub size_bytes: u64,
    /// Sorted by offset; empty when the format has no table.
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub file: usize,
    pub bytes: Range<u64>,
    /// The share of steps that use it.
    worth: f64,
    /// Its first and last use, as the bytes of weights that a step has read by then.
    used: Range<u64>,
}

impl Chunk {
    pub fn extent(&self) -> (usize, Range<u64>) {
        (self.file, self.bytes.clone())
    }
}

#[derive(Default)]
pub struct PinPlan {
    /// Most valuable first, so the pager locks a prefix of this list.
    pub chunks: Vec<Chunk>,
    /// The chunks that every step uses, as indices, in order of use.
    pub scan: Vec<usize>,
}

impl PinPlan {
    /// With `interleave`, locked and streamed chunks alternate, so that reading can keep pace with
    /// computing. Without, the streamed ones lie together, as the kernel's readahead needs.
    pub fn new(files: &[Weights], trace: Option<&Report>, interleave: bool) -> Self {
        let mut chunks = cut(files, trace);
        chunks.sort_by_key(|chunk| chunk.used.start);
        let golden = (5f64.sqrt() - 1.0) / 2.0;
        let mut ranked = Vec::from_iter(chunks.into_iter().enumerate().map(|(place, chunk)| {
            // A chunk that is used at two distant times would be read twice.
            let is_split =
                chunk.used.end - chunk.used.start > 4 * BEHIND_CHUNKS as u64 * CHUNK_BYTES;
            let rank = match chunk.worth {
                worth if worth < DENSE => 2.0 - worth,
                _ if !interleave => 0.0,
                _ if is_split => -1.0,
                // Multiples of the golden ratio spread any number of chunks evenly.
                _ => (place as f64 * golden).fract(),
            };
            (rank, chunk)
        }));
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self::of_ranked(ranked.into_iter().map(|(_, chunk)| chunk).collect())
    }

    /// For a mixture whose experts are paged: only the weights that every step uses, cut at page
    /// boundaries so that no room goes to the experts between them.
    pub fn without_experts(files: &[Weights], trace: Option<&Report>, page_size: u64) -> Self {
        let mut chunks = Vec::new();
        for (file, weights) in files.iter().enumerate() {
            let pieces = worth::pieces(weights, trace).into_iter();
            let dense = pieces.filter(|piece| piece.worth >= DENSE).map(|piece| {
                let end = piece.bytes.end.next_multiple_of(page_size).min(weights.size_bytes);
                piece.bytes.start / page_size * page_size..end
            });
            for run in RangeSet::from_iter(dense.filter(|bytes| !bytes.is_empty())) {
                chunks.extend(run.clone().step_by(CHUNK_BYTES as usize).map(|start| {
                    let bytes = start..run.end.min(start + CHUNK_BYTES);
                    Chunk { file, bytes, worth: 1.0, used: 0..0 }
                }));
            }
        }
        Self::of_ranked(chunks)
    }

    pub fn part(&self, is_wanted: impl Fn(&Chunk) -> bool) -> Self {
        Self::of_ranked(self.chunks.iter().filter(|chunk| is_wanted(chunk)).cloned().collect())
    }

    fn of_ranked(chunks: Vec<Chunk>) -> Self {
        let mut scan =
            Vec::from_iter((0..chunks.len()).filter(|&index| chunks[index].worth >= DENSE));
        scan.sort_by_key(|&index| chunks[index].used.start);
        Self { chunks, scan }
    }

    /// Those of the first `count` chunks that steps use, in the order of a step.
    pub fn in_order_of_use(&self, count: usize) -> Vec<&Chunk> {
        let used = self.chunks.iter().take(count).filter(|chunk| chunk.worth > worth::LOOKUP_TABLE);
        let mut chunks = Vec::from_iter(used);
        chunks.sort_by_key(|chunk| chunk.used.start);
        chunks
    }

    pub fn reserve_bytes(&self) -> u64 {
        reserve_bytes(self.scan.len() as u64 * CHUNK_BYTES)
    }

    /// How many chunks to lock where `room_bytes` are left for weights.
    pub fn lockable(&self, room_bytes: u64) -> usize {
        let within = |spare| (room_bytes.saturating_sub(spare) / CHUNK_BYTES) as usize;
        // If all that is scanned fits, nothing is streamed, and no window is needed.
        let without_window = within(HEADROOM_BYTES).min(self.scan.len());
        let count = if without_window == self.scan.len() { without_window } else { 0 };
        count.max(within(self.reserve_bytes())).min(self.chunks.len())
    }

    /// How many of the first chunks fit in `bytes`.
    pub fn within(&self, bytes: u64) -> usize {
        let mut left = Some(bytes);
        let mut fits = |chunk: &Chunk| {
            left = left.and_then(|left| left.checked_sub(chunk.bytes.end - chunk.bytes.start));
            left.is_some()
        };
        self.chunks.iter().take_while(|chunk| fits(chunk)).count()
    }

    pub fn bytes(&self, chunks: Range<usize>) -> u64 {
        let chunks = self.chunks.get(chunks).unwrap_or_default();
        chunks.iter().map(|chunk| chunk.bytes.end - chunk.bytes.start).sum()
    }
}

/// The chunks of one file that a start needs, in the order in which an engine first wants them.
/// Rows of an untied embedding table are left to the engine's own faults.
pub fn first_uses(weights: &Weights, trace: Option<&Report>) -> Vec<Range<u64>> {
    let mut chunks = cut(std::slice::from_ref(weights), trace);
    chunks.retain(|chunk| chunk.worth > worth::LOOKUP_TABLE);
    // Engines load other formats from start to end. These they map, and touch as they compute.
    if weights.path.extension().is_some_and(|suffix| suffix == "safetensors") {
        chunks.sort_by_key(|chunk| chunk.used.start);
    }
    chunks.into_iter().map(|chunk| chunk.bytes).collect()
}

pub fn expert_table(files: &[Weights]) -> ExpertTable {
    ExpertTable::new(files.iter().enumerate().flat_map(|(file, weights)| {
        weights.tensors.iter().filter_map(move |tensor| Stack::of(file, tensor))
    }))
}

/// What the room for weights leaves for whole experts.
pub fn room_for_experts(
    table: &ExpertTable,
    room_bytes: u64,
    dense_bytes: u64,
    page_size: u64,
) -> u64 {
    // A page that two slices share stays resident when either is released.
    let slices: usize =
        table.layers().iter().map(|layer| layer.ids.len() * layer.stacks.len()).sum();
    let room_bytes = room_bytes.saturating_sub(dense_bytes).saturating_sub(HEADROOM_BYTES);
    let absent_share = 1.0 - (room_bytes as f64 / table.bytes().max(1) as f64).min(1.0);
    room_bytes.saturating_sub(((slices as u64 * page_size) as f64 * absent_share) as u64)
}

fn cut(files: &[Weights], trace: Option<&Report>) -> Vec<Chunk> {
    let (mut chunks, mut clock) = (Vec::new(), 0);
    for (file, weights) in files.iter().enumerate() {
        let first = chunks.len();
        let has_table = !weights.tensors.is_empty();
        chunks.extend((0..weights.size_bytes).step_by(CHUNK_BYTES as usize).map(|start| Chunk {
            file,
            bytes: start..weights.size_bytes.min(start + CHUNK_BYTES),
            worth: if has_table { 0.0 } else { 1.0 },
            used: clock + start..clock + start,
        }));
        let mut pieces = worth::pieces(weights, trace);
        pieces.sort_by_key(|piece| place_in_step(&piece.tensor.name, piece.tensor.layer));
        let mut now = clock;
        for piece in pieces {
            let bytes = piece.bytes.start..piece.bytes.end.min(weights.size_bytes);
            let covered = bytes.start / CHUNK_BYTES..bytes.end.div_ceil(CHUNK_BYTES);
            for chunk in
                chunks[first..].iter_mut().take(covered.end as usize).skip(covered.start as usize)
            {
                let at = |offset: u64| now + offset.clamp(bytes.start, bytes.end) - bytes.start;
                let used = at(chunk.bytes.start)..at(chunk.bytes.end);
                if chunk.worth < DENSE {
                    chunk.used = used;
                } else if piece.worth >= DENSE {
                    chunk.used = chunk.used.start..used.end;
                }
                chunk.worth = chunk.worth.max(piece.worth);
            }
            now += if piece.worth >= DENSE { bytes.end.saturating_sub(bytes.start) } else { 0 };
        }
        clock = now.max(clock + weights.size_bytes);
    }
    chunks
}

/// Sorts tensors as a step uses them: layer by layer, and then the output's.
pub fn place_in_step(name: &str, layer: Option<u32>) -> (u32, usize) {
    let stage = STAGES.iter().position(|words| words.iter().any(|word| name.contains(word)));
    (layer.unwrap_or(u32::MAX), stage.unwrap_or(STAGES.len()))
}
