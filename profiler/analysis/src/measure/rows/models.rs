//! The measures of a set of phases, for each model file and for all files together.

use super::{Rows, measures::Subject, tensors::FileInPhases};
use crate::measure::{
    FileRow, Measures, TensorRow,
    books::{FileBook, PhaseBook},
    page_set::PageSet,
    sampled::{Sampled, use_pattern},
    tally::Tally,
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
    pub unlisted_tensors: u64,
    pub resolution_bytes: Option<u64>,
}

impl Rows<'_> {
    pub(super) fn of_models(
        &self,
        phases: &[PhaseBook],
        spans: &[usize],
        is_total: bool,
    ) -> OfModels {
        let (mut files, mut in_phases, mut working_sets) = (Vec::new(), Vec::new(), Vec::new());
        let (mut tally, mut size_bytes, mut distinct_loaded_bytes) = (Tally::default(), 0, 0);
        let (mut unused_loaded_bytes, mut resolution_bytes) =
            (self.outline.samples_pages.then_some(0), None);
        let mut all_touches = Tally::default();
        let all_samples: Sampled = phases.iter().map(|phase| phase.cpu.all()).sum();
        // The order is that of the phase and file with the most samples.
        let order_of = |books: &mut dyn Iterator<Item = &FileBook>| {
            let busiest = books.max_by_key(|book| book.whole.cpu.samples);
            (all_samples.samples > 0).then(|| use_pattern(busiest.map(|book| &book.glimpses)))
        };
        for (index, model) in self.outline.models.iter().enumerate() {
            let books = Vec::from_iter(phases.iter().filter_map(|phase| phase.files.get(&index)));
            let has_evidence = |&span: &usize| self.books.spans[span].evidence.contains_key(&index);
            let is_idle = || books.is_empty() && !spans.iter().any(has_evidence);
            if self.outline.models.len() > MAX_IDLE_FILES && is_idle() {
                continue;
            }
            let (mut whole, mut loaded) =
                (Tally::default(), PageSet::new(self.outline.page_size()));
            let mut touches = Tally::default();
            for book in &books {
                touches.merge(&book.touches);
                whole.merge(&book.whole);
                loaded |= &book.loaded;
            }
            let Usage { total: working_set, pages } =
                Usage::of(self.outline, self.books, index, spans);
            let unused = self.ever_used[index].as_ref().map(|used| loaded.without(used));
            let in_file = |pages: &PageSet| pages.bytes_within(&(0..model.layout.size));
            let subject = Subject {
                tally: &whole,
                sampled_order: order_of(&mut books.iter().copied()),
                touches: self
                    .outline
                    .samples_pages
                    .then(|| pages.as_ref().map(|_| &touches).map_err(|&why| why)),
                size_bytes: match model.is_sized {
                    true => model.layout.size,
                    false => self.books.files[index].ever_cached_bytes,
                },
                distinct_loaded_bytes: in_file(&loaded),
                working_set,
                unused_loaded_bytes: unused.as_ref().map(in_file),
            };
            files.push(FileRow {
                index,
                path: model.file.path.clone(),
                cpu_ns: whole.cpu.cpu_ns,
                measures: self.measures(&subject),
            });
            resolution_bytes =
                resolution_bytes.max(pages.as_ref().ok().map(|used| used.resolution_bytes));
            unused_loaded_bytes =
                unused_loaded_bytes.zip(subject.unused_loaded_bytes).map(|(a, b)| a + b);
            tally.merge(&whole);
            if pages.is_ok() {
                all_touches.merge(&touches);
            }
            size_bytes += subject.size_bytes;
            distinct_loaded_bytes += subject.distinct_loaded_bytes;
            working_sets.push(working_set);
            in_phases.push(FileInPhases {
                model: index,
                all_samples,
                books,
                loaded,
                used: pages,
                unused,
            });
        }
        let working_set = add_up(&working_sets);
        let unseen = in_phases.iter().find_map(|file| file.used.as_ref().err().copied());
        let touches = unseen.filter(|_| all_touches.runs == 0).map_or(Ok(&all_touches), Err);
        let measures = self.measures(&Subject {
            touches: self.outline.samples_pages.then_some(touches),
            sampled_order: order_of(&mut phases.iter().flat_map(|phase| phase.files.values())),
            tally: &tally,
            size_bytes,
            distinct_loaded_bytes,
            working_set,
            unused_loaded_bytes,
        });
        let (tensors, unlisted_tensors) = self.tensors(&in_phases, is_total);
        OfModels { measures, files, tensors, unlisted_tensors, resolution_bytes }
    }
}

/// The working set of several files.
fn add_up<'a>(files: &[Result<Estimate, &'a str>]) -> Result<Estimate, &'a str> {
    let known = files.iter().flatten().fold(Estimate::NOTHING, |sum, &file| sum.plus(file));
    known.of_whole(files.iter().find_map(|file| file.err()))
}
