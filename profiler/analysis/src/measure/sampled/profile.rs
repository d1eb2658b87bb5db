//! Adds a set of phases' samples up by kind of tensor, by layer and by expert.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{CpuBook, CpuProfile, ExpertTime, KindTime, LayerTime, Sampled};
use crate::measure::{
    books::{Books, PhaseBook},
    outline::Outline,
};

/// `None` without a sample.
pub fn profile(outline: &Outline, books: &Books, phases: &[PhaseBook]) -> Option<CpuProfile> {
    let mut book = phases.iter().map(|phase| phase.cpu).reduce(CpuBook::plus)?;
    let all = Some(book.all()).filter(|all| all.cpu_ns > 0)?;
    if !books.copying.may_have_unplaced() {
        book.other = book.other.plus(std::mem::take(&mut book.heap));
    }
    let (mut kinds, mut layers, mut experts) = (HashMap::new(), BTreeMap::new(), BTreeMap::new());
    let add = |sum: &mut Sampled, more: Sampled| *sum = sum.plus(more);
    for (&model, file) in phases.iter().flat_map(|phase| &phase.files) {
        let layout = &outline.models[model].layout;
        for (&index, tally) in file.regions.iter().filter(|(_, tally)| tally.cpu.samples > 0) {
            let region = &layout.regions[index as usize];
            add(
                kinds.entry(outline.kinds().index_of(model, index as usize)).or_default(),
                tally.cpu,
            );
            if let Some((stack, layer)) = region.stack().zip(region.layer) {
                add(layers.entry((stack, layer)).or_default(), tally.cpu);
            }
        }
        for (&(index, expert), &time) in &file.experts {
            let layer = layout.regions[index as usize].layer;
            layer
                .into_iter()
                .for_each(|layer| add(experts.entry((layer, expert)).or_default(), time));
        }
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|&(index, time)| (Reverse(time.cpu_ns), index));
    let kinds = kinds.into_iter().map(|(index, time)| {
        let kind = &outline.kinds().list[index];
        KindTime {
            name: kind.name.clone(),
            file: kind.model,
            tensors: kind.tensors,
            size_bytes: kind.size_bytes,
            time: time.share(all),
        }
    });
    let layers = layers.into_iter().map(|((stack, layer), time)| LayerTime {
        name: format!("{stack}{layer}"),
        layer,
        time: time.share(all),
    });
    let experts = experts.into_iter().map(|((layer, expert), time)| ExpertTime {
        layer,
        expert,
        time: time.share(all),
    });
    Some(CpuProfile {
        samples: all.samples,
        placed_share: book.weights.cpu_ns as f64 / all.cpu_ns as f64,
        weights: book.weights.share(all),
        heap_copies: book.heap.share(all),
        spinning: book.spinning.share(all),
        other: book.other.share(all),
        kinds: kinds.collect(),
        layers: layers.collect(),
        experts: experts.collect(),
    })
}
