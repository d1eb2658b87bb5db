//! Turns sums into the report's measures, with a reason for each that cannot be given.

use std::ops::Range;

use super::{
    Counts, FileRow, Measures, Row, Span, Step, TensorRow, Unmeasured,
    books::{Books, FileBook, FileUse, PhaseBook},
    latency::Buckets,
    layout::length,
    outline::Outline,
    scan,
    tally::{Sums, Tally},
    working_set::{self, Estimate, Evidence},
};

use crate::trace::{KernelCounts, Memory, SystemMemory};

const NO_MODEL: &str = "no model file was found";
const NO_TOKENS: &str = "the phase source gave no token count";
const NO_MEMORY: &str = "memory was not read";
const NOTHING_LOADED: &str = "nothing was loaded";
const COPIED: &str = "the weights were read into the engine's own memory, whose use is not seen";
const ON_GPU: &str = "the engine has a GPU open, and weights offloaded to it are not seen";

/// Beyond this many files, as in a capture of a whole system, a row lists only those with events.
const MAX_IDLE_FILES: usize = 64;

pub struct Rows<'a> {
    pub outline: &'a Outline,
    pub books: &'a Books,
}

/// The part of the models that a row is about.
struct Subject<'a> {
    tally: &'a Tally,
    size_bytes: u64,
    distinct_loaded_bytes: u64,
    working_set: Result<Estimate, &'a str>,
}

impl Rows<'_> {
    /// The row of some phases together; `spans` are theirs.
    pub fn row(&self, phases: &[PhaseBook], spans: &[usize]) -> Row {
        let (mut files, mut tensors, mut working_sets) = (Vec::new(), Vec::new(), Vec::new());
        let (mut tally, mut size_bytes, mut distinct_loaded_bytes) = (Tally::default(), 0, 0);
        for (index, model) in self.outline.models.iter().enumerate() {
            let is_idle = phases.iter().all(|phase| !phase.files.contains_key(&index));
            if is_idle && self.outline.models.len() > MAX_IDLE_FILES {
                continue;
            }
            let mut book = FileBook::new(self.outline, index);
            phases.iter().filter_map(|phase| phase.files.get(&index)).for_each(|b| book.merge(b));
            let working_set = self.working_set(index, spans);
            let subject = Subject {
                tally: &book.whole,
                size_bytes: match model.is_sized {
                    true => model.layout.size,
                    false => self.books.files[index].held_bytes,
                },
                distinct_loaded_bytes: book.loaded.bytes_within(&(0..model.layout.size)),
                working_set,
            };
            files
                .push(FileRow { path: model.file.path.clone(), measures: self.measures(&subject) });
            tensors.extend(self.tensors(index, &book));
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
        });

        let unmeasured = &mut measures.unmeasured;
        let sum = |of: fn(&PhaseBook) -> u64| phases.iter().map(of).fold(0, u64::saturating_add);
        let mut other = |key, of| unmeasured.note(key, self.recorded(key).map(|()| sum(of)));
        let other_major_faults = other("other_major_faults", |phase| phase.other_major);
        let other_minor_faults = other("other_minor_faults", |phase| phase.other_minor);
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
            stacks: None,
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

    fn tensors(&self, model: usize, book: &FileBook) -> Vec<TensorRow> {
        let regions = self.outline.models[model].layout.regions.iter().zip(&book.regions);
        regions
            .map(|(region, tally)| TensorRow {
                name: region.name.clone(),
                file: model,
                offset: region.bytes.start,
                size_bytes: length(&region.bytes),
                dtype: region.dtype.clone(),
                layer: region.layer,
                experts_working_set_bytes: None,
                measures: self.measures(&Subject {
                    tally,
                    size_bytes: length(&region.bytes),
                    distinct_loaded_bytes: book.loaded.bytes_within(&region.bytes),
                    working_set: Err("only a mapping's total is known"),
                }),
            })
            .collect()
    }

    fn working_set(&self, model: usize, spans: &[usize]) -> Result<Estimate, &str> {
        let no_events = Evidence::new(self.outline.page_size());
        let size = self.outline.models[model].layout.size;
        let was_mapped = self.outline.models[model].was_mapped;
        let (mut seen, mut unseen) = (Vec::new(), None);
        for &span in spans {
            let book = &self.books.spans[span];
            let evidence = book.evidence.get(&model).unwrap_or(&no_events);

            let computes = !book.steps.is_empty();
            if let Some(reason) = book.evidence.get(&model).and_then(|e| e.unsampled.as_deref()) {
                unseen = Some(reason);
                seen.push(evidence);
            } else if was_mapped && !book.has_boundary_sample {
                unseen = Some("the page tables were not sampled at the end of the phase");
            } else if self.outline.gpu.is_some()
                && computes
                && evidence.estimate(size).bytes < size / 2
            {
                unseen = Some(ON_GPU);
            } else if let Some(reason) = use_unseen(&self.books.files[model], span, evidence) {
                unseen = Some(reason);
            } else {
                seen.push(evidence);
            }
        }
        working_set::merge(&seen, size).of_whole(unseen)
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
            counts: self.counts(&tally.sums, reasons),
            major_latency_ns: self.note(reasons, "major_latency_ns", latency),
            sequential_share: self.note(reasons, "sequential_share", share.ok_or(NOTHING_LOADED)),
            pattern: self.note(reasons, "pattern", Ok(pattern)),
            scans: self.note(reasons, "scans", scans.ok_or(NOTHING_LOADED)),
            energy_joules: reasons.note("energy_joules", Err("no power sensor was read")),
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

/// Why a span in which a file was neither mapped nor read may have used it all the same.
fn use_unseen(file: &FileUse, span: usize, evidence: &Evidence) -> Option<&'static str> {
    let is_earlier = |first: Option<usize>| first.is_some_and(|first| first < span);
    if evidence.is_of_mapping() || !evidence.read.is_empty() {
        None
    } else if is_earlier(file.first_mapped_span) {
        Some("the file was not mapped in this phase")
    } else if is_earlier(file.first_read_span) {
        Some(COPIED)
    } else if evidence.inserted.bytes() > 0
        || file.first_mapped_span.or(file.first_read_span).is_none()
    {
        Some("the target was not seen to map or read the file")
    } else {
        None
    }
}

/// The working set of several files.
fn add_up<'a>(files: &[Result<Estimate, &'a str>]) -> Result<Estimate, &'a str> {
    let known = files.iter().flatten().fold(Estimate::NOTHING, |sum, &file| sum.plus(file));
    known.of_whole(files.iter().find_map(|file| file.err()))
}
