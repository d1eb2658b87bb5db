//! How often a step uses each part of a model: from a trace where that shows it, else from names.

use std::{collections::HashMap, ops::Range, path::Path};

use faultscope_trace::Tensor;

use super::Weights;
use crate::measure::{Report, TensorRow};

/// A step uses a few experts, and a row or so of an embedding table.
const EXPERT: f64 = 0.2;
pub const LOOKUP_TABLE: f64 = 0.05;
const EMBEDDINGS: [&str; 3] = ["token_embd", "embed_tokens", "tok_embeddings"];
const NEARLY_ALL: f64 = 0.95;

pub struct Piece<'a> {
    pub tensor: &'a Tensor,
    pub bytes: Range<u64>,
    pub worth: f64,
}

/// One piece per tensor, or per expert where the trace shows each expert's use.
pub fn pieces<'a>(weights: &'a Weights, trace: Option<&Report>) -> Vec<Piece<'a>> {
    let seen = trace.and_then(|report| Seen::of(report, weights));
    let has_output = weights.tensors.iter().any(|tensor| is_output(&tensor.name));
    let mut pieces = Vec::new();
    for tensor in weights.tensors.iter().filter(|tensor| tensor.size > 0) {
        let by_name = worth_by_name(&tensor.name, has_output);
        let is_experts = by_name == EXPERT;
        let row =
            seen.as_ref().and_then(|seen| Some((seen, *seen.rows.get(tensor.name.as_str())?)));
        // Over many steps, every expert and much of a table are used.
        let worth_of = |share: f64| {
            if share >= NEARLY_ALL && !is_experts { 1.0 } else { share.min(1.0) * by_name }
        };
        let shares = row.and_then(|(seen, row)| seen.shares(row));
        let worths = shares.map_or(vec![by_name], |own| own.into_iter().map(worth_of).collect());
        let edge = |part| tensor.offset.saturating_add(tensor.size / worths.len() as u64 * part);
        pieces.extend((0..).zip(&worths).map(|(part, &worth)| Piece {
            tensor,
            bytes: edge(part)..edge(part + 1),
            worth,
        }));
    }
    pieces
}

/// The mapped weights of a traced model that every step uses, by their names.
pub fn dense_bytes(report: &Report) -> u64 {
    let tensors = &report.total.row.tensors;
    let has_output = tensors.iter().any(|row| is_output(&row.name));
    let dense = tensors.iter().filter(|row| worth_by_name(&row.name, has_output) == 1.0);
    let mapped = dense.map(|row| row.size_bytes.saturating_sub(row.copied_bytes.unwrap_or(0)));
    mapped.fold(0, u64::saturating_add)
}

/// An engine looks rows up in these where they lie, even if it has copied them for its output.
pub fn embedding_tables(weights: &Weights) -> impl Iterator<Item = Range<u64>> {
    let tables =
        weights.tensors.iter().filter(|tensor| is_embedding(&tensor.name) && tensor.size > 0);
    tables.map(|tensor| tensor.offset..tensor.offset.saturating_add(tensor.size))
}

/// A model without an output tensor has tied embeddings, so every step reads the whole table.
fn worth_by_name(name: &str, has_output: bool) -> f64 {
    match () {
        () if ["exps", "experts"].iter().any(|word| name.contains(word)) => EXPERT,
        () if has_output && is_embedding(name) => LOOKUP_TABLE,
        () => 1.0,
    }
}

fn is_embedding(name: &str) -> bool {
    EMBEDDINGS.iter().any(|word| name.contains(word))
}

fn is_output(name: &str) -> bool {
    name == "output.weight" || name.contains("lm_head")
}

/// The index of this model in the trace's files: the same size and tensor offsets, and the longest
/// common path suffix, at least the file name. The trace may be from another machine.
pub fn traced_file(report: &Report, weights: &Weights) -> Option<usize> {
    let offsets: HashMap<_, _> =
        weights.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor.offset)).collect();
    let is_alike = |&index: &usize| {
        let rows = report.total.row.tensors.iter();
        let mut tensors = rows.filter(|row| row.file == index && row.dtype.is_some());
        report.files[index].size_bytes == Some(weights.size_bytes)
            && tensors.all(|row| offsets.get(row.name.as_str()) == Some(&row.offset))
    };
    let shared_end = |&index: &usize| {
        let parts = Path::new(&report.files[index].path).iter().rev();
        parts.zip(weights.path.iter().rev()).take_while(|(theirs, own)| theirs == own).count()
    };
    let best = (0..report.files.len()).filter(is_alike).max_by_key(shared_end);
    best.filter(|index| shared_end(index) > 0)
}

/// What a trace shows of one file in its steady phase.
struct Seen<'a> {
    rows: HashMap<&'a str, &'a TensorRow>,
    is_used: bool,
    /// How often the file was scanned from storage, if that happened in most steps.
    passes: Option<f64>,
}

impl<'a> Seen<'a> {
    fn of(report: &'a Report, weights: &Weights) -> Option<Self> {
        let row = &report.steady_phase()?.row;
        let file = traced_file(report, weights)?;
        let whole = &row.files.iter().find(|row| row.path == report.files[file].path)?.measures;
        let passes = whole.scans.as_ref().map(|scans| scans.passes);
        let tensors = row.tensors.iter().filter(|tensor| tensor.file == file);
        Some(Self {
            rows: tensors.map(|tensor| (tensor.name.as_str(), tensor)).collect(),
            is_used: whole.working_set_bytes != Some(0),
            passes: passes
                .filter(|&passes| !report.is_paged && passes > 2f64.max(row.steps as f64 / 2.0)),
        })
    }

    fn shares(&self, row: &TensorRow) -> Option<Vec<f64>> {
        let share =
            |bytes: u64, parts: usize| bytes as f64 * parts as f64 / row.size_bytes.max(1) as f64;
        match (&row.experts_working_set_bytes, row.measures.working_set_bytes) {
            _ if !self.is_used => Some(vec![0.0]),
            (Some(experts), _) => {
                Some(experts.iter().map(|&bytes| share(bytes, experts.len())).collect())
            }
            (None, Some(bytes)) => Some(vec![share(bytes, 1)]),
            // A tensor that was never re-read may have stayed cached because it is used so often.
            (None, None) => {
                let loaded = row.measures.counts.loaded_bytes.filter(|_| row.experts.is_some())?;
                Some(vec![share(loaded, 1) / self.passes?])
            }
        }
    }
}
