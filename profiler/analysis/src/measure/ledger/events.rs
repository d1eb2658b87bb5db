//! Charges faults, page-cache insertions, evictions and waits.

use std::ops::Range;

use faultscope_phases::PhaseRole;
use faultscope_trace::{Extent, Fault, Place, Wait, WaitKind};

use super::{Account, Ledger};
use crate::measure::{layout::length, page_set::PageSet, tally::Sums, timeline::overlap};

impl Ledger<'_> {
    pub(super) fn fault(&mut self, time_ns: u64, fault: &Fault) {
        let in_model = fault.place.filter(|place| self.outline.model_index(place.file).is_some());
        let Some(place) = in_model else {
            self.other_faults += 1;
            let phase = self.phase(self.outline.timeline.span_at(time_ns));
            *(if fault.major { &mut phase.other_major } else { &mut phase.other_minor }) += 1;
            if fault.swapped {
                phase.swap_faults += 1;
                let latency_ns = fault.latency_ns.unwrap_or(0);
                phase.swap_latency_ns = phase.swap_latency_ns.saturating_add(latency_ns);
                self.swap_stall(time_ns.saturating_sub(latency_ns)..time_ns, fault.copy_of);
            }
            return;
        };
        let extent = Extent { file: place.file, offset: place.offset, length: 1 };
        let Some((account, mut byte)) = self.locate(time_ns, &extent) else { return };
        // The last page is mapped whole, so an address can lie past the end of the file.
        byte.start = byte.end.saturating_sub(1);
        let sums = Sums {
            major: fault.major.into(),
            minor: (!fault.major).into(),
            blocked_minor: (!fault.major && fault.blocked).into(),
            ..Sums::default()
        };
        self.charge(account, &byte, |_| sums);
        self.note_order(account);
        let samples_pages = self.outline.samples_pages;
        let evidence = self.evidence(account.span, account.model);
        evidence.faulted.insert(&byte);
        if samples_pages {
            evidence.touched.insert(&byte);
            self.touch(account, byte.start);
        }
        let Some(latency_ns) = fault.latency_ns else { return };
        self.phase(account.span).buckets.record(latency_ns, fault.major);
        if fault.major {
            let layout = &self.outline.models[account.model].layout;
            let book = self.file_book(account.span, account.model);
            book.whole.major_latency.record(latency_ns);
            for (region, _) in layout.split(&byte) {
                book.region(region).major_latency.record(latency_ns);
            }
        }
        if !fault.major && !fault.blocked {
            let phase = self.phase(account.span);
            phase.fault_handling_ns = phase.fault_handling_ns.saturating_add(latency_ns);
            return;
        }
        let start_ns = time_ns.saturating_sub(latency_ns);
        self.histories[account.model].runs.blocking_fault(start_ns, byte.start);
        let stall_ns = self.stall(start_ns..time_ns, account.model, &byte);
        let Some(stack) = fault.stack else { return };
        let loaded = stack.loaded_bytes.min(self.outline.models[account.model].layout.size);
        let cost = Sums { stall_ns, loaded, ..sums };
        self.phase(account.span).stacks.entry(stack.id).or_default().add(&cost);
    }

    fn swap_stall(&mut self, wait: Range<u64>, copy_of: Option<Place>) {
        let timeline = &self.outline.timeline;
        let byte = copy_of.map(|Place { file, offset }| Extent { file, offset, length: 1 });
        for time in self.swap_stalls.claim(wait) {
            for (span, part) in timeline.spans_during(time.clone()) {
                let swap_stall_ns = length(&part);
                self.phase(span).swap_stall_ns += swap_stall_ns;
                if let Some((account, byte)) = byte.and_then(|byte| self.locate(time.start, &byte))
                {
                    let account = Account { span, step: None, ..account };
                    self.charge(account, &byte, |_| Sums { swap_stall_ns, ..Sums::default() });
                }
            }
        }
    }

    /// During loading, adds up the faults outside the models since this file's last fault or read.
    fn note_order(&mut self, account: Account) {
        let seen = self.histories[account.model].other_faults_seen.replace(self.other_faults);
        let between = seen.map_or(0, |seen| self.other_faults - seen);
        if between > 0 && self.outline.timeline.role(account.span) == PhaseRole::Loading {
            self.books.files[account.model].heap_faults_while_loading += between;
        }
    }

    pub(super) fn insertion(&mut self, time_ns: u64, extent: &Extent) {
        let Some((account, bytes)) = self.locate(time_ns, extent) else { return };
        let page_size = self.outline.page_size();
        let history = &mut self.histories[account.model];
        let mut ever_cached = std::mem::replace(&mut history.ever_cached, PageSet::new(page_size));
        self.load(time_ns, account, &bytes, |part| ever_cached.bytes_within(part));
        ever_cached.insert(&bytes);
        self.histories[account.model].ever_cached = ever_cached;
        if self.outline.whole_requests {
            self.histories[account.model].runs.request(&bytes);
        }
        self.books.expert_loads.add(&self.outline.routes, time_ns, account.model, &bytes);
        self.evidence(account.span, account.model).inserted.insert(&bytes);
        self.books.spans[account.span].cache_growth += length(&bytes) as i64;
    }

    pub(super) fn eviction(&mut self, time_ns: u64, extent: &Extent) {
        let Some((account, bytes)) = self.locate(time_ns, extent) else { return };
        self.charge(account, &bytes, |part| Sums { evicted: length(part), ..Sums::default() });
        self.histories[account.model].ever_cached.insert(&bytes);
        self.evidence(account.span, account.model).evicted.insert(&bytes);
        self.books.evictions.add(time_ns, length(&bytes));
        self.books.spans[account.span].cache_growth -= length(&bytes) as i64;
    }

    pub(super) fn wait(&mut self, time_ns: u64, wait: &Wait) {
        let Some((account, bytes)) = self.locate(time_ns, &wait.extent) else { return };
        if bytes.is_empty() {
            return;
        }
        self.stall(time_ns.saturating_sub(wait.duration_ns)..time_ns, account.model, &bytes);
        let file = &mut self.books.files[account.model];
        match wait.kind {
            WaitKind::Populate | WaitKind::Lock => {
                self.books.populating_calls += 1;
                let evidence = self.evidence(account.span, account.model);
                evidence.faulted.insert(&bytes);
                evidence.was_populated = true;
                evidence.is_count_restarted = false;
                return;
            }
            WaitKind::Read => file.read_bytes += length(&bytes),
            WaitKind::DirectRead => file.direct_bytes += length(&bytes),
        }
        file.first_read_span.get_or_insert(account.span);
        file.read.insert(bytes.clone());
        self.note_order(account);
        if wait.kind == WaitKind::DirectRead {
            let mut before = std::mem::take(&mut self.histories[account.model].read_directly);
            self.load(time_ns, account, &bytes, |part| {
                before.overlapping(part).map(|read| overlap(read, part)).sum()
            });
            before.insert(bytes.clone());
            self.histories[account.model].read_directly = before;
        }
        self.evidence(account.span, account.model).read.insert(bytes);
    }
}
