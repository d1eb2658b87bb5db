//! What a reader must know before trusting a report's figures.

use faultscope_text::units::{Bytes, Nanos, count};

use super::Report;

const APPROXIMATE: &str = "phases read from the output begin late; their figures are approximate";

const MIN_UNEXPLAINED_BYTES: u64 = 64 << 20;

impl Report {
    /// Compares the bytes loaded with the kernel's own count, which includes every kind of read.
    pub(super) fn unexplained_reads(&self) -> Option<String> {
        let row = &self.total.row;
        let (read, loaded) = (row.kernel_counts?.read_bytes?, row.measures.counts.loaded_bytes?);
        let rest = read.saturating_sub(loaded);
        (rest > MIN_UNEXPLAINED_BYTES.max(loaded / 2)).then(|| {
            format!(
                "the kernel read {} more for the target than was loaded of its models: other files, \
                 swap, or direct reads that are not seen, such as io_uring's",
                Bytes(rest)
            )
        })
    }

    /// What went wrong, most serious first.
    pub fn all_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.killed_for_memory == Some(true) {
            warnings.push(match self.memory_limit_bytes {
                Some(limit) => format!(
                    "the command was killed for memory at the {} limit; raise --memory-limit, or \
                 give the engine a shorter context",
                    Bytes(limit)
                ),
                None => "the command was killed for memory".to_owned(),
            });
        } else if let Some(signal) = self.signal {
            warnings.push(format!("the command was ended by signal {signal}"));
        } else if let Some(code) = self.failure() {
            warnings.push(format!("the command failed with status {code}"));
        }
        if !self.complete {
            warnings.push(
                "the trace is cut or damaged; the figures cover its whole chunks only".into(),
            );
        }
        for (cause, &lost) in &self.lost_events_by_cause {
            warnings.push(format!("{} lost ({cause}); counts are too low", count(lost, "event")));
        }
        warnings.extend(self.cautions());
        warnings
    }

    /// The warnings that do not invalidate the run.
    pub fn cautions(&self) -> impl Iterator<Item = String> {
        let approximate = self.approximate.then(|| APPROXIMATE.to_owned());
        let dropped = self
            .dropped_ns
            .map(|ns| format!("--keep has dropped the first {} of the run", Nanos(ns)));
        approximate.into_iter().chain(dropped).chain(self.warnings.iter().cloned())
    }
}
