//! What some phases did with each model file and tensor, and with all of them together.

use rangemap::RangeSet;

use super::{Rows, measures::Subject};
use crate::analysis::{
    FileRow, Measures, TensorRow,
    books::{FileBook, PhaseBook},
    layout::length,
    page_set::PageSet,
    page_use::PageUse,
    tally::Tally,
    timeline::overlap,
    usage::Usage,
    working_set::Estimate,
};

/// Beyond this many files, as in a capture of a whole system, a row lists only those with events
/// or samples.
const MAX_IDLE_FILES: usize = 64;

pub struct OfModels {
    pub measures: Measures,
    pub files: Vec<FileRow>,
    pub tensors: Vec<TensorRow>,
    pub resolution_bytes: Option<u64>,
}

impl Rows<'_> {
    pub(super) fn of_models(&self, phases: &[PhaseBook], spans: &[usize]) -> OfModels {
        let (mut files, mut tensors, mut working_sets) = (Vec::new(), Vec::new(), Vec::new());
        let (mut tally, mut size_bytes, mut distinct_loaded_bytes) = (Tally::default(), 0, 0);
        let (mut unused_loaded_bytes, mut resolution_bytes) =
            (self.outline.samples_pages.then_some(0), None);
        for (index, model) in self.outline.models.iter().enumerate() {
            let is_idle = || {
                phases.iter().all(|phase| !phase.files.contains_key(&index))
                    && spans
                        .iter()
                        .all(|&span| !self.books.spans[span].evidence.contains_key(&index))
            };
            if self.outline.models.len() > MAX_IDLE_FILES && is_idle() {
                continue;
            }
            let mut book = FileBook::new(self.outline, index);
            phases.iter().filter_map(|phase| phase.files.get(&index)).for_each(|b| book.merge(b));
            let Usage { total: working_set, pages } =
                Usage::of(self.outline, self.books, index, spans);
            let unused = self.ever_used[index].as_ref().map(|used| book.loaded.without(used));
            let subject = Subject {
                tally: &book.whole,
                size_bytes: match model.is_sized {
                    true => model.layout.size,
                    false => self.books.files[index].ever_cached_bytes,
                },
                distinct_loaded_bytes: book.loaded.bytes_within(&(0..model.layout.size)),
                working_set,
                unused_loaded_bytes: unused
                    .as_ref()
                    .map(|pages| pages.bytes_within(&(0..model.layout.size))),
            };
            files
                .push(FileRow { path: model.file.path.clone(), measures: self.measures(&subject) });
            tensors.extend(self.tensors(
                index,
                &book,
                pages.as_ref().map_err(|&why| why),
                unused.as_ref(),
            ));
            resolution_bytes = resolution_bytes.max(pages.ok().map(|used| used.resolution_bytes));
            unused_loaded_bytes =
                unused_loaded_bytes.zip(subject.unused_loaded_bytes).map(|(a, b)| a + b);
            tally.merge(&book.whole);
            size_bytes += subject.size_bytes;
            distinct_loaded_bytes += subject.distinct_loaded_bytes;
            working_sets.push(working_set);
        }
        let working_set = add_up(&working_sets);
        let measures = self.measures(&Subject {
            tally: &tally,
            size_bytes,
            distinct_loaded_bytes,
            working_set,
            unused_loaded_bytes,
        });
        OfModels { measures, files, tensors, resolution_bytes }
    }

    fn tensors(
        &self,
        model: usize,
        book: &FileBook,
        used: Result<&PageUse, &str>,
        unused: Option<&PageSet>,
    ) -> Vec<TensorRow> {
        let regions = self.outline.models[model].layout.regions.iter().zip(&book.regions);
        let rows = regions.map(|(region, tally)| {
            let (start, size_bytes) = (region.bytes.start, length(&region.bytes));
            let by_expert = used.ok().zip(region.experts).map(|(used, count)| {
                let edge = |expert| start + size_bytes / count * expert;
                (0..count)
                    .map(|expert| used.pages.bytes_within(&(edge(expert)..edge(expert + 1))))
                    .collect()
            });
            let file = &self.books.files[model];
            let part_in = |set: &RangeSet<u64>| {
                Some(
                    set.overlapping(&region.bytes).map(|bytes| overlap(bytes, &region.bytes)).sum(),
                )
                .filter(|&bytes| bytes > 0)
            };
            TensorRow {
                name: region.name.clone(),
                file: model,
                offset: start,
                size_bytes,
                dtype: region.dtype.clone(),
                layer: region.layer,
                experts: region.experts,
                experts_working_set_bytes: by_expert,
                copied_bytes: part_in(&file.copied),
                device_bytes: part_in(&file.on_device),
                swap_stall_ns: Some(tally.sums.swap_stall_ns).filter(|&ns| ns > 0),
                measures: self.measures(&Subject {
                    tally,
                    size_bytes,
                    distinct_loaded_bytes: book.loaded.bytes_within(&region.bytes),
                    working_set: used
                        .map(|used| Estimate::of_pages(used.pages.bytes_within(&region.bytes))),
                    unused_loaded_bytes: unused.map(|pages| pages.bytes_within(&region.bytes)),
                }),
            }
        });
        rows.collect()
    }
}

/// The working set of several files.
fn add_up<'a>(files: &[Result<Estimate, &'a str>]) -> Result<Estimate, &'a str> {
    let known = files.iter().flatten().fold(Estimate::NOTHING, |sum, &file| sum.plus(file));
    known.of_whole(files.iter().find_map(|file| file.err()))
}
