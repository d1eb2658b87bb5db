//! Charges loads from storage and first touches, and groups them into runs.

use std::{collections::BTreeMap, ops::Range};

use super::{Account, Ledger};
use crate::measure::{layout::length, scan::ScanRun, tally::Sums};

impl Ledger<'_> {
    pub(super) fn load(
        &mut self,
        time_ns: u64,
        account: Account,
        bytes: &Range<u64>,
        reloaded: impl Fn(&Range<u64>) -> u64,
    ) {
        if bytes.is_empty() {
            return;
        }
        self.charge(account, bytes, |part| Sums {
            loaded: length(part),
            reloaded: reloaded(part),
            ..Sums::default()
        });
        self.file_book(account.span, account.model).loaded.insert(bytes);
        if self.histories[account.model].runs_span != account.span {
            self.finish_runs(account.model);
            self.histories[account.model].runs_span = account.span;
        }
        let ended = self.histories[account.model].runs.load(time_ns, bytes.clone());
        self.charge_runs(account.model, ended);
    }

    pub(super) fn finish_runs(&mut self, model: usize) {
        let ended = self.histories[model].runs.finish();
        self.charge_runs(model, ended);
    }

    pub(super) fn touch(&mut self, account: Account, offset: u64) {
        if account.span > self.histories[account.model].touches_span {
            self.finish_touches(account.model);
            self.histories[account.model].touches_span = account.span;
        }
        self.histories[account.model].touches.add(offset);
    }

    pub(super) fn finish_touches(&mut self, model: usize) {
        let history = &mut self.histories[model];
        let (tally, span) =
            (std::mem::take(&mut history.touches).into_tally(), history.touches_span);
        if tally.runs > 0 {
            self.file_book(span, model).touches.merge(&tally);
        }
    }

    fn charge_runs(&mut self, model: usize, runs: Vec<ScanRun>) {
        let layout = &self.outline.models[model].layout;
        for run in runs {
            let book = self.file_book(self.histories[model].runs_span, model);
            book.whole.add_run(run.direction, run.bytes.iter().map(length).sum());
            let mut by_region = BTreeMap::<usize, u64>::new();
            for (region, part) in run.bytes.iter().flat_map(|bytes| layout.split(bytes)) {
                *by_region.entry(region).or_default() += length(&part);
            }
            for (region, bytes) in by_region {
                book.region(region).add_run(run.direction, bytes);
            }
        }
    }
}
