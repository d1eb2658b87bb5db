//! Turns sums into the report's measures, with a reason for each that cannot be given.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Counts, FileRow, Measures, Row, Span, StackRow, Step, TensorRow, Unmeasured,
    books::{Books, FileBook, PhaseBook},
    latency::Buckets,
    layout::length,
    outline::Outline,
    page_set::PageSet,
    page_use::PageUse,
    scan,
    tally::{Sums, Tally},
    usage::Usage,
    working_set::Estimate,
};
use crate::trace::{KernelCounts, Memory, SystemMemory};

const NO_MODEL: &str = "no model file was found";
const NO_TOKENS: &str = "the phase source gave no token count";
const NO_MEMORY: &str = "memory was not read";
const NOTHING_LOADED: &str = "nothing was loaded";

/// Beyond this many files, as in a capture of a whole system, a row lists only those with events.
const MAX_IDLE_FILES: usize = 64;

pub struct Rows<'a> {
    pub outline: &'a Outline,
    pub books: &'a Books,
    /// By model: the pages that the whole run used, where they are known.
    ever_used: Vec<Option<PageSet>>,
    /// By span: the model bytes in the page cache at its end.
    cached_bytes: Option<Vec<u64>>,
}

/// The part of the models that a row is about.
struct Subject<'a> {
    tally: &'a Tally,
    size_bytes: u64,
    distinct_loaded_bytes: u64,
    working_set: Result<Estimate, &'a str>,
    unused_loaded_bytes: Option<u64>,
}

impl<'a> Rows<'a> {
    pub fn new(outline: &'a Outline, books: &'a Books) -> Self {
        let every_span = Vec::from_iter(0..books.spans.len());
        let ever_used = (0..outline.models.len()).map(|model| {
            let usage =
                outline.samples_pages.then(|| Usage::of(outline, books, model, &every_span));
            Some(usage?.pages.ok()?.pages)
        });
        let at_start = (outline.models.iter())
            .try_fold(0, |sum: u64, model| sum.checked_add(model.file.cached_bytes?));
        let cached_bytes = at_start.map(|mut bytes| {
            let ends = books.spans.iter().map(|span| {
                bytes = bytes.saturating_add_signed(span.cache_growth);
                bytes
            });
            ends.collect()
        });
        Self { outline, books, ever_used: ever_used.collect(), cached_bytes }
    }

    /// The row of some phases together; `spans` are theirs.
    pub fn row(&self, phases: &[PhaseBook], spans: &[usize]) -> Row {
        let (mut files, mut tensors, mut working_sets) = (Vec::new(), Vec::new(), Vec::new());
        let (mut tally, mut size_bytes, mut distinct_loaded_bytes) = (Tally::default(), 0, 0);
        let (mut unused_loaded_bytes, mut resolution_bytes) = (Some(0), None);
        for (index, model) in self.outline.models.iter().enumerate() {
            let is_idle = phases.iter().all(|phase| !phase.files.contains_key(&index));
            if is_idle && self.outline.models.len() > MAX_IDLE_FILES {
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
                    false => self.books.files[index].held_bytes,
                },
                distinct_loaded_bytes: book.loaded.bytes_within(&(0..model.layout.size)),
                working_set,
                unused_loaded_bytes: unused
                    .as_ref()
                    .map(|it| it.bytes_within(&(0..model.layout.size))),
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
        let mut measures = self.measures(&Subject {
            tally: &tally,
            size_bytes,
            distinct_loaded_bytes,
            working_set,
            unused_loaded_bytes,
        });

        let unmeasured = &mut measures.unmeasured;
        let sum = |of: fn(&PhaseBook) -> u64| phases.iter().map(of).fold(0, u64::saturating_add);
        let mut other = |key, of| unmeasured.note(key, self.recorded(key).map(|()| sum(of)));
        let other_major_faults = other("other_major_faults", |phase| phase.other_major);
        let other_minor_faults = other("other_minor_faults", |phase| phase.other_minor);
        let mut like =
            |key, model, of| unmeasured.note(key, self.recorded(model).map(|()| sum(of)));
        let swap_faults = like("swap_faults", "other_major_faults", |phase| phase.swap_faults);
        let swap_latency_ns =
            like("swap_latency_ns", "other_major_faults", |phase| phase.swap_latency_ns);
        let fault_handling_ns =
            like("fault_handling_ns", "latency_histogram", |phase| phase.fault_handling_ns);
        let cached_bytes = self.note(unmeasured, "cached_bytes", self.cached_after(spans));
        let mut buckets = Buckets::default();
        phases.iter().for_each(|phase| buckets.merge(&phase.buckets));
        let (tokens, working_ns) = self.work(spans);
        let rate = tokens.filter(|_| working_ns > 0).map(|n| n as f64 * 1e9 / working_ns as f64);
        let spans = spans.iter().map(|&span| &self.outline.timeline.spans[span]);
        let counted =
            spans.clone().filter_map(|span| span.kernel_counts).reduce(KernelCounts::plus);
        let memory = spans.clone().filter_map(|span| span.memory).reduce(Memory::peak);
        let system =
            spans.clone().filter_map(|span| span.system_memory).reduce(SystemMemory::fuller);
        Row {
            energy: Default::default(),
            stacks: self.stacks(phases),
            swap_faults,
            swap_latency_ns,
            fault_handling_ns,
            cached_bytes,
            working_set_resolution_bytes: resolution_bytes,
            memory: unmeasured.note("memory", memory.ok_or(NO_MEMORY)),
            system_memory: unmeasured.note("system_memory", system.ok_or(NO_MEMORY)),
            kernel_counts: unmeasured
                .note("kernel_counts", counted.ok_or("the kernel's counters were not read")),
            duration_ns: spans.clone().map(|span| self.duration(&span.time)).sum(),
            steps: spans.map(|span| span.steps.len() as u64).sum(),
            tokens: unmeasured.note("tokens", tokens.ok_or(NO_TOKENS)),
            tokens_per_second: unmeasured.note("tokens_per_second", rate.ok_or(NO_TOKENS)),
            held_ns: sum(|phase| phase.held_ns),
            other_major_faults,
            other_minor_faults,
            latency_histogram: self.note(unmeasured, "latency_histogram", Ok(buckets.list())),
            measures,
            files,
            tensors,
        }
    }

    pub fn span(&self, index: usize) -> Span {
        let span = &self.outline.timeline.spans[index];
        let steps = span.steps.iter().zip(&self.books.spans[index].steps).map(|(step, sums)| {
            let mut unmeasured = Unmeasured::default();
            Step {
                start_ns: step.time.start,
                duration_ns: self.duration(&step.time),
                tokens: unmeasured.note("tokens", step.tokens.ok_or(NO_TOKENS)),
                counts: self.counts(sums, &mut unmeasured),
                unmeasured,
            }
        });
        let duration_ns = self.duration(&span.time);
        Span { start_ns: span.time.start, duration_ns, steps: steps.collect() }
    }

    fn duration(&self, time: &Range<u64>) -> u64 {
        length(&(time.start..time.end.min(self.books.end_ns)))
    }

    /// The tokens of `spans`, and the time spent on them: that of the steps, if they carry them all.
    fn work(&self, spans: &[usize]) -> (Option<u64>, u64) {
        let (mut tokens, mut working_ns) = (None, 0);
        for span in spans.iter().map(|&span| &self.outline.timeline.spans[span]) {
            let counted = span.steps.iter().filter(|step| step.tokens.is_some());
            working_ns += match span.tokens {
                Some(_) => self.duration(&span.time),
                None => counted.clone().map(|step| self.duration(&step.time)).sum(),
            };
            let counts = counted.filter_map(|step| step.tokens).chain(span.tokens).chain(tokens);
            tokens = counts.reduce(u64::saturating_add);
        }
        (tokens, working_ns)
    }

    fn cached_after(&self, spans: &[usize]) -> Result<u64, &str> {
        self.recorded("loaded_bytes").and(self.recorded("evicted_bytes"))?;
        let at_end = self.cached_bytes.as_ref().zip(spans.last()).map(|(ends, &last)| ends[last]);
        at_end.ok_or("what was cached at the start is not known")
    }

    fn stacks(&self, phases: &[PhaseBook]) -> Option<Vec<StackRow>> {
        let mut by_frames = BTreeMap::<_, Sums>::new();
        for (id, sums) in phases.iter().flat_map(|phase| &phase.stacks) {
            by_frames.entry(self.outline.stacks.get(id)).or_default().add(sums);
        }
        let rows = by_frames.into_iter().filter_map(|(frames, sums)| {
            Some(StackRow {
                frames: frames?.clone(),
                faults: sums.major + sums.minor,
                loaded_bytes: sums.loaded,
                stall_ns: sums.stall_ns,
            })
        });
        (!self.outline.stacks.is_empty()).then(|| rows.collect())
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
                (0..count).map(|it| used.pages.bytes_within(&(edge(it)..edge(it + 1)))).collect()
            });
            TensorRow {
                name: region.name.clone(),
                file: model,
                offset: start,
                size_bytes,
                dtype: region.dtype.clone(),
                layer: region.layer,
                experts: region.experts,
                experts_working_set_bytes: by_expert,
                measures: self.measures(&Subject {
                    tally,
                    size_bytes,
                    distinct_loaded_bytes: book.loaded.bytes_within(&region.bytes),
                    working_set: used
                        .map(|it| Estimate::of_pages(it.pages.bytes_within(&region.bytes))),
                    unused_loaded_bytes: unused.map(|it| it.bytes_within(&region.bytes)),
                }),
            }
        });
        rows.collect()
    }

    fn measures(&self, subject: &Subject) -> Measures {
        let Subject { tally, working_set, .. } = *subject;
        let loaded = tally.sums.loaded;
        let scans = scan::scans(tally, subject.distinct_loaded_bytes);
        let bytes_in_use = working_set.map_or(subject.size_bytes, |used| used.bytes);
        let pattern = scan::pattern(loaded, bytes_in_use, scans.as_ref());
        let share = scans.as_ref().map(|_| tally.forward_bytes as f64 / loaded as f64);
        let latency = tally.major_latency.summary().ok_or("there was no major fault");

        let mut unmeasured = Unmeasured::default();
        let reasons = &mut unmeasured;
        let working_set = self.note(reasons, "working_set_bytes", working_set);
        Measures {
            working_set_bytes: working_set.map(|used| used.bytes),
            working_set_method: working_set.map(|used| used.method),
            unused_loaded_bytes: subject.unused_loaded_bytes.filter(|_| {
                !self.outline.models.is_empty() && self.recorded("loaded_bytes").is_ok()
            }),
            counts: self.counts(&tally.sums, reasons),
            major_latency_ns: self.note(reasons, "major_latency_ns", latency),
            sequential_share: self.note(reasons, "sequential_share", share.ok_or(NOTHING_LOADED)),
            pattern: self.note(reasons, "pattern", Ok(pattern)),
            scans: self.note(reasons, "scans", scans.ok_or(NOTHING_LOADED)),
            energy_joules: reasons
                .note("energy_joules", Err("energy is measured for phases, not for their parts")),
            unmeasured,
        }
    }

    fn counts(&self, sums: &Sums, unmeasured: &mut Unmeasured) -> Counts {
        let mut note = |key, value| self.note(unmeasured, key, Ok(value));
        Counts {
            loaded_bytes: note("loaded_bytes", sums.loaded),
            reloaded_bytes: note("reloaded_bytes", sums.reloaded),
            evicted_bytes: note("evicted_bytes", sums.evicted),
            major_faults: note("major_faults", sums.major),
            minor_faults: note("minor_faults", sums.minor),
            blocked_minor_faults: note("blocked_minor_faults", sums.blocked_minor),
            stall_ns: note("stall_ns", sums.stall_ns),
        }
    }

    /// Gives a measure of the models, unless this capture could not take it.
    fn note<T>(
        &self,
        unmeasured: &mut Unmeasured,
        key: &'static str,
        value: Result<T, &str>,
    ) -> Option<T> {
        let possible =
            if self.outline.models.is_empty() { Err(NO_MODEL) } else { self.recorded(key) };
        unmeasured.note(key, possible.and(value))
    }

    fn recorded(&self, key: &str) -> Result<(), &str> {
        self.outline.unmeasured.get(key).map_or(Ok(()), |reason| Err(reason))
    }
}

/// The working set of several files.
fn add_up<'a>(files: &[Result<Estimate, &'a str>]) -> Result<Estimate, &'a str> {
    let known = files.iter().flatten().fold(Estimate::NOTHING, |sum, &file| sum.plus(file));
    known.of_whole(files.iter().find_map(|file| file.err()))
}
