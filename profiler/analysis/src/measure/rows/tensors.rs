//! The tensor rows, and which tensors to list when there are too many.

use std::cmp::Reverse;

use rangemap::RangeSet;

use super::{Rows, measures::Subject};
use crate::measure::{
    TensorListing, TensorRow, Unmeasured, books::FileBook, layout::length, page_set::PageSet,
    page_use::PageUse, sampled::Sampled, tally::Tally, timeline::overlap, working_set::Estimate,
};

/// Beyond this many rows, in the total or in all phases together, idle tensors are omitted.
const MAX_ROWS: usize = 1 << 16;
const MAX_ROWS_OF_PHASES: usize = 1 << 18;
/// The same limits for `TensorListing::Notable`.
const FEW_ROWS: usize = 1 << 12;
const FEW_ROWS_OF_PHASES: usize = 1 << 14;
/// A notable listing keeps this many tensors for each of stall, CPU time and lack of use.
const NOTABLE_ROWS: usize = 512;

/// One file's sums in a set of phases.
pub struct FileInPhases<'a> {
    pub model: usize,
    /// Those of the phases, in any file or none.
    pub all_samples: Sampled,
    pub books: Vec<&'a FileBook>,
    pub loaded: PageSet,
    pub used: Result<PageUse, &'a str>,
    pub unused: Option<PageSet>,
}

impl FileInPhases<'_> {
    fn tallies(&self, region: usize) -> impl Iterator<Item = &Tally> {
        self.books.iter().filter_map(move |book| Some(&**book.regions.get(&(region as u32))?))
    }
}

/// A tensor: its file's index in a list, and its own index in that file.
type Choice = (usize, usize);

impl Rows<'_> {
    /// Also returns how many tensors of these files were left out.
    pub(super) fn tensors(&self, files: &[FileInPhases], is_total: bool) -> (Vec<TensorRow>, u64) {
        let (listing, regions) = (self.outline.listing, self.outline.regions);
        let (listing, rows) = match is_total {
            true => (listing.total_tensors, regions),
            false => (listing.phase_tensors, regions * self.books.phases.len()),
        };
        let limit = match (listing, is_total) {
            (TensorListing::All, true) => MAX_ROWS,
            (TensorListing::All, false) => MAX_ROWS_OF_PHASES,
            (TensorListing::Notable, true) => FEW_ROWS,
            (TensorListing::Notable, false) => FEW_ROWS_OF_PHASES,
        };
        let count_in = |file: &FileInPhases| self.outline.models[file.model].layout.regions.len();
        let all = files
            .iter()
            .enumerate()
            .flat_map(|(place, file)| (0..count_in(file)).map(move |index| (place, index)));
        let chosen = match listing {
            _ if rows <= limit => Vec::from_iter(all),
            TensorListing::All => {
                all.filter(|&(place, index)| !self.is_idle(&files[place], index)).collect()
            }
            TensorListing::Notable => self.notable(files, all),
        };
        let mut reasons = Vec::<Unmeasured>::new();
        let rows = chosen.iter().map(|&(place, index)| {
            let mut row = self.tensor(&files[place], index);
            row.measures.unmeasured.share(&mut reasons);
            row
        });
        (rows.collect(), (files.iter().map(count_in).sum::<usize>() - chosen.len()) as u64)
    }

    fn is_idle(&self, file: &FileInPhases, index: usize) -> bool {
        let bytes = &self.outline.models[file.model].layout.regions[index].bytes;
        file.tallies(index).next().is_none()
            && !file.used.as_ref().is_ok_and(|used| used.pages.bytes_within(bytes) > 0)
    }

    fn notable(
        &self,
        files: &[FileInPhases],
        all: impl Iterator<Item = Choice> + Clone,
    ) -> Vec<Choice> {
        let cost = |(place, index): Choice| {
            let sums = files[place].tallies(index).map(|tally| tally.sums);
            sums.fold((0, 0), |all, one| {
                (all.0 + one.stall_ns + one.swap_stall_ns, all.1 + one.loaded)
            })
        };
        let unused_bytes = |(place, index): Choice| {
            let bytes = &self.outline.models[files[place].model].layout.regions[index].bytes;
            let used = files[place].used.as_ref();
            (used.map_or(0, |used| length(bytes) - used.pages.bytes_within(bytes)), 0)
        };
        let cpu_ns = |(place, index): Choice| {
            (files[place].tallies(index).map(|tally| tally.cpu.cpu_ns).sum(), 0)
        };
        let mut chosen =
            [highest(all.clone(), cost), highest(all.clone(), cpu_ns), highest(all, unused_bytes)]
                .concat();
        chosen.sort_unstable();
        chosen.dedup();
        chosen
    }

    fn tensor(&self, file: &FileInPhases, index: usize) -> TensorRow {
        let region = &self.outline.models[file.model].layout.regions[index];
        let (start, size_bytes) = (region.bytes.start, length(&region.bytes));
        let (used, experts) =
            (file.used.as_ref().map_err(|&why| why), region.experts.map(u64::from));
        let by_expert = used.ok().zip(experts).map(|(used, count)| {
            let edge = |expert| start + size_bytes / count * expert;
            (0..count)
                .map(|expert| used.pages.bytes_within(&(edge(expert)..edge(expert + 1))))
                .collect()
        });
        let part_in = |set: &RangeSet<u64>| {
            let parts = set.overlapping(&region.bytes).map(|bytes| overlap(bytes, &region.bytes));
            Some(parts.sum()).filter(|&bytes| bytes > 0)
        };
        let in_tensor = |pages: &PageSet| pages.bytes_within(&region.bytes);
        let mut tally = Tally::default();
        file.tallies(index).for_each(|part| tally.merge(part));
        TensorRow {
            name: region.name.to_string(),
            file: file.model,
            offset: start,
            size_bytes,
            dtype: region.dtype.as_deref().map(str::to_owned),
            layer: region.layer,
            experts,
            experts_working_set_bytes: by_expert,
            cpu: (file.all_samples.samples > 0).then(|| tally.cpu.share(file.all_samples)),
            experts_cpu_ns: region.experts.filter(|_| tally.cpu.samples > 0).map(|count| {
                let time_ns = |expert| {
                    file.books.iter().filter_map(move |book| {
                        Some(book.experts.get(&(index as u32, expert))?.cpu_ns)
                    })
                };
                (0..count).map(|expert| time_ns(expert).sum()).collect()
            }),
            copied_bytes: part_in(&self.books.files[file.model].copied),
            device_bytes: part_in(&self.books.files[file.model].on_device),
            swap_stall_ns: Some(tally.sums.swap_stall_ns).filter(|&ns| ns > 0),
            measures: self.measures(&Subject {
                tally: &tally,
                touches: None,
                sampled_order: None,
                size_bytes,
                distinct_loaded_bytes: in_tensor(&file.loaded),
                working_set: used.map(|used| Estimate::of_pages(in_tensor(&used.pages))),
                unused_loaded_bytes: file.unused.as_ref().map(in_tensor),
            }),
        }
    }
}

/// The `NOTABLE_ROWS` tensors with the highest nonzero weights. Earlier ones win ties.
fn highest(
    all: impl Iterator<Item = Choice>,
    weight: impl Fn(Choice) -> (u64, u64),
) -> Vec<Choice> {
    let mut kept = std::collections::BinaryHeap::new();
    for (weight, choice) in
        all.map(|choice| (weight(choice), choice)).filter(|&(weight, _)| weight > (0, 0))
    {
        kept.push((Reverse(weight), choice));
        if kept.len() > NOTABLE_ROWS {
            kept.pop();
        }
    }
    kept.into_iter().map(|(_, choice)| choice).collect()
}
