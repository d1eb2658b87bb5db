//! The facts of the second pass, most of them samples of the page tables.

use faultscope_phases::PhaseRole;
use faultscope_trace::{CopyRoute, Extent, Fact, Sample, SampleKind};

use super::Ledger;
use crate::measure::{Metric, layout::length, page_set::PageSet, working_set::Uncopied};

impl Ledger<'_> {
    pub(super) fn fact(&mut self, time_ns: u64, fact: Fact) {
        self.books.requests.fact(time_ns, &fact);
        self.books.evictions.fact(&fact);
        match fact {
            Fact::Phase { .. } => {
                self.phase_facts += 1;
                self.sampled_span = self.outline.timeline.span_of(self.phase_facts);
                self.carry_mapped_pages();
            }
            Fact::Sample(sample) => self.sample(&sample),
            Fact::Heap(sample) => {
                let heaps = &mut self.books.spans[self.sampled_span].heaps;
                let peaks = heaps.entry((sample.shows_use, sample.pid)).or_default();
                *peaks = (peaks.0.peak(sample.copies), peaks.1.peak(sample.grown));
            }
            Fact::HeapUnsampled { reason } => {
                self.books.spans[self.sampled_span].heap_failure = Some(reason);
            }
            Fact::Copied { route, extents } => {
                extents.iter().for_each(|extent| self.copied(route, extent))
            }
            Fact::CountRestarted { file } if let Some(model) = self.outline.model_index(file) => {
                self.evidence(self.sampled_span, model).is_count_restarted = true;
            }
            Fact::Aged(extent) if let Some((account, bytes)) = self.locate(0, &extent) => {
                self.evidence(self.sampled_span, account.model).aged.insert(&bytes);
            }
            Fact::Reclaimed => self.reclaimed_span = Some(self.sampled_span),
            Fact::Dropped(extent) => self.dropped(&extent),
            Fact::Unsampled { file, reason }
                if let Some(model) = self.outline.model_index(file) =>
            {
                let knows_all_loads = self.outline.follows_copies
                    && self.outline.gaps.check(Metric::MinorFaults).is_ok();
                let evidence = self.evidence(self.sampled_span, model);
                if !(knows_all_loads && evidence.do_without_last_sample()) {
                    evidence.unsampled = Some(reason);
                }
            }
            Fact::Held { duration_ns } => {
                let phase = self.phase(self.outline.timeline.span_at(time_ns));
                phase.time.held_ns = phase.time.held_ns.saturating_add(duration_ns);
            }
            _ => {}
        }
    }

    fn sample(&mut self, sample: &Sample) {
        let page_size = self.outline.page_size();
        if sample.kind != SampleKind::Interim {
            self.mapped_at_boundary.clear();
        }
        for mapping in &sample.mappings {
            let Some((account, bytes)) = self.locate(0, &mapping.extent) else { continue };
            let layout = &self.outline.models[account.model].layout;
            let mut pages = PageSet::new(page_size);
            for &(first, count) in &mapping.mapped_pages {
                let start = u64::from(first) * page_size;
                pages.insert(&layout.clip(start..start + u64::from(count) * page_size));
            }
            if sample.kind != SampleKind::Baseline {
                let referenced = mapping.referenced_bytes.min(length(&bytes));
                let uncopied = self.uncopied(account.model);
                let was_reclaiming = self.reclaimed_span == Some(self.sampled_span);
                let is_merged = self.outline.timeline.spans[self.sampled_span].absorbed > 0;
                let evidence = self.evidence(self.sampled_span, account.model);
                evidence.was_reclaiming |= was_reclaiming;
                evidence.uncopied = uncopied;
                evidence.huge_bytes = evidence.huge_bytes.saturating_add(mapping.huge_bytes);
                evidence.mapped |= &pages;
                // The union of merged spans is unknown, so the largest count is a lower bound.
                match evidence.referenced.iter_mut().find(|(own, _)| is_merged && *own == bytes) {
                    Some((_, largest)) => *largest = referenced.max(*largest),
                    None => evidence.referenced.push((bytes, referenced)),
                }
                evidence.all_held &= sample.held && !is_merged;
            }
            if sample.kind != SampleKind::Interim {
                let at_boundary = self.mapped_at_boundary.entry(account.model);
                *at_boundary.or_insert_with(|| PageSet::new(page_size)) |= &pages;
            }
        }
        match sample.kind {
            SampleKind::Baseline => self.carry_mapped_pages(),
            SampleKind::Boundary => self.books.spans[self.sampled_span].has_boundary_sample = true,
            SampleKind::Interim => {}
        }
    }

    fn copied(&mut self, route: CopyRoute, extent: &Extent) {
        let located = self.locate(0, extent).filter(|(_, bytes)| !bytes.is_empty());
        let Some((account, bytes)) = located else { return };
        let file = &mut self.books.files[account.model];
        if route == CopyRoute::Call {
            file.copied_by_call_bytes = file.copied_by_call_bytes.saturating_add(length(&bytes));
        }
        let set = if route == CopyRoute::Device { &mut file.on_device } else { &mut file.copied };
        set.insert(bytes);
    }

    /// After loading, the tensor bytes that no copying function has copied.
    fn uncopied(&self, model: usize) -> Option<Uncopied> {
        let file = &self.books.files[model];
        let role = self.outline.timeline.role(self.sampled_span);
        (file.copied_by_call_bytes > 0 && role != PhaseRole::Loading).then(|| {
            let regions = self.outline.models[model].layout.regions.iter();
            let (mut bytes, mut pages) = (0, PageSet::new(self.outline.page_size()));
            for gap in regions.flat_map(|region| file.copied.gaps(&region.bytes)) {
                bytes += length(&gap);
                pages.insert(&gap);
            }
            Uncopied { bytes, with_neighbours_bytes: pages.in_huge_pages().bytes() }
        })
    }

    fn dropped(&mut self, extent: &Extent) {
        let Some((account, bytes)) = self.locate(0, extent) else { return };
        self.evidence(self.sampled_span, account.model).mapped_at_start.remove(&bytes);
        if let Some(mapped) = self.mapped_at_boundary.get_mut(&account.model) {
            mapped.remove(&bytes);
        }
    }

    fn carry_mapped_pages(&mut self) {
        for (model, pages) in self.mapped_at_boundary.clone() {
            self.evidence(self.sampled_span, model).mapped_at_start = pages;
        }
    }
}
