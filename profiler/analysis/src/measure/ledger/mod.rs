//! The second pass: charges each event to its phase, step, file and tensor.

mod cpu;
mod events;
mod loads;
mod samples;

use std::{collections::HashMap, ops::Range};

use faultscope_trace::{Event, EventKind, Extent};
use rangemap::RangeSet;

use super::{
    accounts::{Spending, Spent, TimeSums},
    books::{Books, FileBook, FileUse, PhaseBook, SpanBook},
    copies::Copying,
    layout::length,
    outline::Outline,
    page_set::PageSet,
    requests::RequestLog,
    scan::RunFinder,
    stall::StallClock,
    tally::Sums,
    touch_order::TouchOrder,
    working_set::Evidence,
};

const MAX_REQUESTS: usize = 1 << 18;
const REMEMBERED_WAITS: usize = 1 << 16;

/// One file's state that carries over from span to span.
struct History {
    /// Pages that have been in the page cache during the run.
    ever_cached: PageSet,
    read_directly: RangeSet<u64>,
    runs: RunFinder,
    runs_span: usize,
    touches: TouchOrder,
    touches_span: usize,
    /// The ledger's `other_faults` at this file's last fault or read.
    other_faults_seen: Option<u64>,
}

/// Where an event is charged.
#[derive(Clone, Copy)]
struct Account {
    span: usize,
    step: Option<usize>,
    model: usize,
}

pub struct Ledger<'a> {
    outline: &'a Outline,
    books: Books,
    histories: Vec<History>,
    spending: Spending,
    stalls: StallClock,
    swap_stalls: StallClock,
    /// The faults outside the models so far.
    other_faults: u64,
    /// The span that samples are charged to. It follows the order of the facts, not their times.
    sampled_span: usize,
    phase_facts: usize,
    /// The last span in which the kernel was short of memory.
    reclaimed_span: Option<usize>,
    mapped_at_boundary: HashMap<usize, PageSet>,
}

impl<'a> Ledger<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        let mut spans: Vec<_> = (outline.timeline.spans.iter())
            .map(|span| SpanBook {
                steps: vec![Sums::default(); span.steps.len()],
                ..SpanBook::default()
            })
            .collect();
        let mut phases = Vec::new();
        for members in outline.timeline.phases() {
            members.into_iter().for_each(|span| spans[span].phase = phases.len());
            phases.push(PhaseBook::default());
        }
        let histories = outline.models.iter().map(|_| History {
            ever_cached: PageSet::new(outline.page_size()),
            read_directly: RangeSet::new(),
            runs: RunFinder::new(outline.page_size()),
            runs_span: 0,
            touches: TouchOrder::default(),
            touches_span: 0,
            other_faults_seen: None,
        });
        let files = vec![FileUse::default(); outline.models.len()];
        Self {
            outline,
            books: Books {
                phases,
                spans,
                files,
                requests: RequestLog::new(MAX_REQUESTS, &outline.header),
                ..Books::default()
            },
            histories: histories.collect(),
            spending: Spending::new(REMEMBERED_WAITS),
            stalls: StallClock::default(),
            swap_stalls: StallClock::default(),
            other_faults: 0,
            sampled_span: 0,
            phase_facts: 0,
            reclaimed_span: None,
            mapped_at_boundary: HashMap::new(),
        }
    }

    pub fn add(&mut self, event: Event) {
        self.books.end_ns = self.books.end_ns.max(event.run_time_ns().unwrap_or(0));
        self.books.loads.add(&event);
        if let Some(spent) = self.spending.of(&event) {
            self.spend(event.time_ns, &spent);
        }
        let Event { time_ns, kind } = event;
        match kind {
            EventKind::Fault(fault) => self.fault(time_ns, &fault),
            EventKind::Inserted(extent) => self.insertion(time_ns, &extent),
            EventKind::Evicted(extent) => self.eviction(time_ns, &extent),
            EventKind::Wait(wait) => self.wait(time_ns, &wait),
            EventKind::Cpu(sample) => self.cpu_sample(time_ns, sample),
            EventKind::Fact(fact) => self.fact(time_ns, *fact),
        }
    }

    pub fn close(mut self) -> Books {
        for model in 0..self.histories.len() {
            self.finish_runs(model);
            self.finish_touches(model);
        }
        for (model, (file, history)) in self.books.files.iter_mut().zip(&self.histories).enumerate()
        {
            let maps =
                |span: &SpanBook| span.evidence.get(&model).is_some_and(Evidence::is_of_mapping);
            file.first_mapped_span = self.books.spans.iter().position(maps);
            file.ever_cached_bytes = history.ever_cached.bytes();
        }
        self.books.requests.settle();
        self.books.copying = Copying::of(self.outline, &self.books);
        self.books
    }

    fn spend(&mut self, time_ns: u64, spent: &Spent) {
        let timeline = &self.outline.timeline;
        self.books.requests.spend(&spent.sums());
        match spent {
            Spent::Working(sums) => self.phase(timeline.span_at(time_ns)).time.add(sums),
            Spent::Waiting { times, is_for_swap } => {
                for (span, part) in
                    times.iter().flat_map(|time| timeline.spans_during(time.clone()))
                {
                    self.phase(span).time.add(&TimeSums::of_wait(length(&part), *is_for_swap));
                }
            }
        }
    }

    /// Divides the part of `wait` not yet counted among the spans and steps that it crosses, and
    /// among the tensors in `bytes` by size. Returns its length.
    fn stall(&mut self, wait: Range<u64>, model: usize, bytes: &Range<u64>) -> u64 {
        let timeline = &self.outline.timeline;
        let claimed = self.stalls.claim(wait);
        let total_ns = claimed.iter().map(length).sum();
        for time in claimed {
            for (span, time) in timeline.spans_during(time) {
                let stall_ns = u128::from(length(&time));
                self.charge(Account { span, step: None, model }, bytes, |part| {
                    let share =
                        stall_ns * u128::from(length(part)) / u128::from(length(bytes).max(1));
                    Sums { stall_ns: share as u64, ..Sums::default() }
                });
                for (step, stall_ns) in timeline.spans[span].steps_during(&time) {
                    self.books.spans[span].steps[step].stall_ns += stall_ns;
                }
            }
        }
        total_ns
    }

    fn charge(
        &mut self,
        account: Account,
        bytes: &Range<u64>,
        sums_of: impl Fn(&Range<u64>) -> Sums,
    ) {
        let whole = sums_of(bytes);
        self.books.requests.charge(&whole);
        if let Some(step) = account.step {
            self.books.spans[account.span].steps[step].add(&whole);
        }
        let layout = &self.outline.models[account.model].layout;
        let book = self.file_book(account.span, account.model);
        book.whole.sums.add(&whole);
        for (region, part) in layout.split(bytes) {
            book.region(region).sums.add(&if part == *bytes { whole } else { sums_of(&part) });
        }
    }

    fn locate(&self, time_ns: u64, extent: &Extent) -> Option<(Account, Range<u64>)> {
        let model = self.outline.model_index(extent.file)?;
        let span = self.outline.timeline.span_at(time_ns);
        let step = self.outline.timeline.spans[span].step_at(time_ns);
        Some((
            Account { span, step, model },
            self.outline.models[model].layout.clip(extent.range()),
        ))
    }

    fn phase(&mut self, span: usize) -> &mut PhaseBook {
        &mut self.books.phases[self.books.spans[span].phase]
    }

    fn file_book(&mut self, span: usize, model: usize) -> &mut FileBook {
        let page_size = self.outline.page_size();
        self.phase(span).files.entry(model).or_insert_with(|| FileBook::new(page_size))
    }

    fn evidence(&mut self, span: usize, model: usize) -> &mut Evidence {
        let page_size = self.outline.page_size();
        self.books.spans[span].evidence.entry(model).or_insert_with(|| Evidence::new(page_size))
    }
}
