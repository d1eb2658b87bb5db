//! How much of each file the engine keeps outside its mapping, and how that is known.
//!
//! A copy is inferred only if loading read the bytes, inference did not use them in place, and the
//! heap that grew meanwhile was then used. A KV cache or a buffer fails one of these three tests.

use faultscope_engines::Engines;
use faultscope_phases::PhaseRole;
use faultscope_trace::HeapPart;
use rangemap::RangeSet;

use super::{
    Bound, Metric, WorkingSetMethod,
    books::{Books, FileUse},
    layout::length,
    outline::Outline,
};

pub const READ: &str = "read";
pub const RECIPE: &str = "recipe";
pub const INFERRED: &str = "inferred";

pub const NOT_FOLLOWED: &str = "this trace did not follow copies";
const ATTACHED: &str = "copies made before the trace began are not seen";
const NO_USE_SEEN: &str = "the heap grew as the model was loaded, but nothing shows what it holds";
const NOT_SAMPLED: &str = "the heap was not sampled";

const SAMPLE_FAILED: &str = "a sample of the heap failed";
const MIN_INFERRED_BYTES: u64 = 8 << 20;
/// Writing a copy takes a fault for each page, and no page is larger than this.
const MAX_BYTES_PER_FAULT: u64 = 4 << 20;
/// From 8-bit weights to 32-bit ones.
pub const MAX_EXPANSION: u64 = 4;

#[derive(Clone, Copy)]
pub struct FileCopy {
    pub bytes: u64,
    /// `None` when there is no copy.
    pub method: Option<WorkingSetMethod>,
}

#[derive(Default)]
pub struct Copying {
    /// By model.
    pub files: Vec<Result<FileCopy, String>>,
    /// The heap that all inferred copies take, which conversion to a wider type can enlarge.
    pub inferred_heap_bytes: u64,
}

/// The bytes of a file that loading read, and that are neither used in place nor in a known copy.
struct Missing {
    /// A lower bound: it assumes that everything used in place was also read during loading.
    bytes: u64,
    most_bytes: u64,
    /// Whether the file is still mapped after loading.
    stays_mapped: bool,
}

impl Copying {
    pub fn of(outline: &Outline, books: &Books) -> Self {
        let models = 0..outline.models.len();
        if !outline.follows_copies {
            let files = vec![Err(NOT_FOLLOWED.to_owned()); models.len()];
            return Self { files, inferred_heap_bytes: 0 };
        }
        let missing = Vec::from_iter(models.clone().map(|model| missing(outline, books, model)));
        let missing_bytes: u64 = missing.iter().map(|part| part.bytes).sum();
        let stays_mapped = missing.iter().any(|part| part.bytes > 0 && part.stays_mapped);
        let grown = |shows_use: bool| {
            let spans = books.spans.iter().filter_map(|span| span.heap(shows_use));
            spans.map(|(_, grown)| grown).reduce(HeapPart::peak)
        };
        // With its file unmapped, an engine has only the heap for weights: less evidence will do.
        let (held, used) = match stays_mapped {
            true => (missing_bytes / 4 * 3, missing_bytes / 2),
            false => (missing_bytes / 2, missing_bytes / 4),
        };
        let is_enough = |heap: &HeapPart| missing_bytes >= MIN_INFERRED_BYTES && heap.bytes >= held;
        let in_use = grown(true).filter(is_enough);
        let copy = in_use.filter(|heap| heap.most_used_bytes + heap.swapped_bytes >= used);
        let is_in_doubt = grown(false).is_some_and(|heap| is_enough(&heap))
            && (in_use.is_none() || !stays_mapped);
        let most_missing_bytes: u64 = missing.iter().map(|part| part.most_bytes).sum();
        let copied_bytes = copy.map_or(0, |heap| heap.bytes.min(most_missing_bytes));
        // No sample could have shown a copy of less.
        let has_failed_sample = missing_bytes >= MIN_INFERRED_BYTES
            && books.spans.iter().any(|span| span.heap_failure.is_some());
        let formats = outline.models.iter().map(|model| model.file.format.as_deref());
        let packing =
            packing_while_working(&outline.header.engines, outline.engine.as_deref(), formats);
        let files = models.zip(missing).map(|(model, missing)| match known(&books.files[model]) {
            known if missing.bytes > 0 && copied_bytes > 0 => {
                let share = u128::from(missing.most_bytes) * u128::from(copied_bytes);
                let bytes = (share / u128::from(most_missing_bytes)) as u64;
                let most = outline.models[model].layout.size;
                let method = Some(WorkingSetMethod { method: INFERRED, bound: Bound::Upper });
                Ok(FileCopy { bytes: (bytes + known.bytes).min(most), method })
            }
            known if known.bytes > 0 => Ok(known),
            _ if let Some(reason) = &packing => Err(reason.as_str()),
            _ if outline.header.began_late() => Err(ATTACHED),
            _ if outline.gaps.check(Metric::WorkingSet).is_err() => Err(NOT_SAMPLED),
            _ if missing.bytes > 0 && has_failed_sample => Err(SAMPLE_FAILED),
            _ if missing.bytes > 0 && is_in_doubt => Err(NO_USE_SEEN),
            none => Ok(none),
        });
        let files = files.map(|file| file.map_err(str::to_owned));
        let most_bytes = copied_bytes.saturating_mul(MAX_EXPANSION);
        let in_heap = copy.map_or(0, |heap| heap.most_used_bytes.clamp(copied_bytes, most_bytes));
        Self { files: files.collect(), inferred_heap_bytes: in_heap }
    }

    /// Whether copies may lie at addresses that are not known.
    pub fn may_have_unplaced(&self) -> bool {
        let is_placed = |copy: &FileCopy| copy.method.is_none_or(|how| how.bound == Bound::Exact);
        !self.files.iter().all(|file| file.as_ref().is_ok_and(is_placed))
    }

    pub fn has_copy(&self, model: usize) -> bool {
        matches!(self.files.get(model), Some(Ok(FileCopy { bytes: 1.., .. })))
    }
}

/// Why copying cannot be told from inference, if the engine packs weights in its first steps.
/// `None` if one of the files has another format, since that may be a cache of packed weights.
pub fn packing_while_working<'a>(
    engines: &Engines,
    engine: Option<&str>,
    mut formats: impl Iterator<Item = Option<&'a str>>,
) -> Option<String> {
    let engine = engines.named(engine).find(|engine| engine.packs_while_working)?;
    formats.all(|format| engine.reads(format)).then(|| {
        format!(
            "with no cache file {} packs its weights in its first steps, where that looks like \
             their use",
            engine.title.as_ref().unwrap_or(&engine.name)
        )
    })
}

pub fn distinct_bytes(set: &RangeSet<u64>) -> u64 {
    set.iter().map(length).sum()
}

fn known(file: &FileUse) -> FileCopy {
    let bytes = distinct_bytes(&file.copied);
    let method = if file.copied_by_call_bytes > bytes / 2 { RECIPE } else { READ };
    // Bytes that were read to an unknown address may have been kept too.
    let unplaced =
        distinct_bytes(&file.read).saturating_sub(bytes + distinct_bytes(&file.on_device));
    let bound = if unplaced > bytes / 100 { Bound::Lower } else { Bound::Exact };
    FileCopy { bytes, method: (bytes > 0).then_some(WorkingSetMethod { method, bound }) }
}

fn missing(outline: &Outline, books: &Books, model: usize) -> Missing {
    let (file, size) = (&books.files[model], outline.models[model].layout.size);
    let (mut loaded, mut used_in_place, mut stays_mapped, mut was_populated) = (0, 0, false, false);
    for (span, book) in outline.timeline.spans.iter().zip(&books.spans) {
        let Some(evidence) = book.evidence.get(&model) else { continue };
        if PhaseRole::of(&span.name) == PhaseRole::Loading {
            loaded = evidence.read_or_touched_bytes().min(size).max(loaded);
            was_populated |= evidence.was_populated;
        } else {
            used_in_place = evidence.estimate(size).bytes.max(used_in_place);
            stays_mapped |= evidence.is_of_mapping();
        }
    }
    if let bytes @ 1.. = populated_and_unmapped(outline, books, model) {
        loaded = loaded.max(bytes + used_in_place);
    }
    let placed = distinct_bytes(&file.copied) + distinct_bytes(&file.on_device);
    let bytes = loaded.saturating_sub(used_in_place).saturating_sub(placed);
    // If faults show the order, the heap must have grown while the model was being read, not after.
    let shows_order = !was_populated && outline.gaps.check(Metric::MinorFaults).is_ok();
    let grew_apart = shows_order && file.heap_faults_while_loading < bytes / MAX_BYTES_PER_FAULT;
    let is_explained = (stays_mapped && grew_apart) || bytes < placed / 2;
    if is_explained || bytes == 0 {
        return Missing { bytes: 0, most_bytes: 0, stays_mapped };
    }
    let most_bytes = loaded.min(size.saturating_sub(used_in_place)).saturating_sub(placed);
    Missing { bytes, most_bytes: most_bytes.max(bytes), stays_mapped }
}

/// Populating does not show use, unless the engine unmaps the bytes before inference. ExecuTorch,
/// for example, locks each weight, packs it and unmaps it.
fn populated_and_unmapped(outline: &Outline, books: &Books, model: usize) -> u64 {
    let in_role = |role: PhaseRole| {
        let spans = outline.timeline.spans.iter().zip(&books.spans);
        spans.filter(move |(span, _)| PhaseRole::of(&span.name) == role).map(|(_, book)| book)
    };
    let at_work = in_role(PhaseRole::Working).filter_map(|book| book.evidence.get(&model));
    let kept = Vec::from_iter(at_work.flat_map(|evidence| &evidence.referenced));
    if in_role(PhaseRole::Working).all(|book| book.heap(true).is_none()) {
        return 0;
    }
    let at_load = in_role(PhaseRole::Loading).filter_map(|book| book.evidence.get(&model));
    let unmapped = at_load.filter(|evidence| evidence.was_populated).map(|evidence| {
        let mut pages = evidence.faulted.clone();
        kept.iter().for_each(|(part, _)| pages.remove(part));
        pages.bytes()
    });
    unmapped.max().unwrap_or(0)
}
