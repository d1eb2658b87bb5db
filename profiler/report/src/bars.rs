//! The two accounts as bar charts: where the run's time went, and where its memory is.

use faultscope_analysis::{MemoryBreakdown, Part, Report};
use faultscope_text::units::Nanos;

use super::grid::{Cells, mebibytes, weights_in_use};

const BAR_CELLS: usize = 24;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
/// A smaller part of the time is left out.
const NOTABLE_SHARE: f64 = 0.005;
/// Under pressure, the weights in use exceed those that are mapped at once by more than this.
const NOTABLE_EXCESS: f64 = 1.05;

pub struct Bars {
    /// Of the parts, and of their figures.
    pub headings: [&'static str; 2],
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    pub figure: String,
    /// `None` for a line that is no part of the whole.
    pub share: Option<f64>,
}

impl Bars {
    /// The largest part first. Empty if no wait was measured.
    pub fn of_time(report: &Report) -> Self {
        let account = &report.total.row.time_account;
        let is_measured = account.storage_ns.or(account.cpu_wait_ns).is_some();
        let parts =
            account.parts().into_iter().filter(|&(part, _)| part != Part::Idle && is_measured);
        let mut parts = Vec::from_iter(parts.filter_map(|(part, ns)| Some((part, ns?))));
        parts.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
        let bars = parts.into_iter().map(|(part, ns)| Bar {
            name: match part {
                // Without samples, no part of the computing is known to be on weights.
                Part::OtherCompute if account.weights_ns.is_none() => "computing".to_owned(),
                _ => part.in_words().to_owned(),
            },
            figure: Nanos(ns).to_string(),
            share: Some(ns as f64 / account.busy_ns().max(1) as f64),
        });
        let bars = bars.filter(|bar| bar.share >= Some(NOTABLE_SHARE)).collect();
        Self { headings: ["where the time went", "time"], bars }
    }

    /// What was not measured is left out, as is a part that holds nothing.
    pub fn of_memory(report: &Report) -> Self {
        let bars = report.memory_breakdown.as_ref().map(|memory| {
            let bar = |name: String, bytes: u64, is_part: bool| Bar {
                name,
                figure: mebibytes(Some(bytes)),
                share: is_part.then(|| bytes as f64 / memory.kernel_bytes.max(1) as f64),
            };
            let parts = memory_parts(report, memory).into_iter();
            let parts = parts.filter_map(|(name, bytes)| Some((name, bytes?)));
            let parts = parts.filter(|&(_, bytes)| bytes > memory.kernel_bytes / 1000);
            let heap_bytes = memory.other_heap_bytes
                + memory.copied_bytes.unwrap_or(0)
                + memory.context_bytes.unwrap_or(0);
            let peak = (memory.peak_heap_bytes > heap_bytes + heap_bytes / 20).then(|| {
                bar(
                    format!("peak heap, in {}", memory.peak_heap_phase),
                    memory.peak_heap_bytes,
                    false,
                )
            });
            let whole = bar("in all, each at its peak".to_owned(), memory.kernel_bytes, false);
            parts.map(|(name, bytes)| bar(name, bytes, true)).chain([whole]).chain(peak).collect()
        });
        Self { headings: ["where the memory is", "MiB"], bars: bars.unwrap_or_default() }
    }

    /// With the bars drawn in block characters.
    pub fn cells(self) -> Cells {
        let row = |bar: Bar| {
            let eighths =
                (bar.share.unwrap_or(0.0).min(1.0) * (8 * BAR_CELLS) as f64).round() as usize;
            let drawn = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
            vec![bar.name.clone(), bar.figure.clone(), bar.percent(), format!("{drawn:BAR_CELLS$}")]
        };
        let [parts, figures] = self.headings;
        Cells {
            headings: vec![parts, figures, "", ""],
            rows: self.bars.into_iter().map(row).collect(),
        }
    }
}

impl Bar {
    pub fn percent(&self) -> String {
        self.share.map_or(String::new(), |share| format!("{:.0}%", 100.0 * share))
    }
}

fn memory_parts(report: &Report, memory: &MemoryBreakdown) -> [(String, Option<u64>); 11] {
    let is_inferred = report.files.iter().any(|file| file.is_copy_inferred());
    let row = report.phase(&memory.phase).map_or(&report.total.row, |phase| &phase.row);
    let is_streamed = (row.measures.working_set_bytes.zip(memory.mapped_used_bytes))
        .is_some_and(|(used, mapped)| used as f64 > NOTABLE_EXCESS * mapped as f64);
    let used = match memory.phase.as_str() {
        _ if is_streamed => format!("weights in RAM, of {} in use", weights_in_use(row)),
        "total" => "weights mapped and used".to_owned(),
        phase => format!("weights mapped, used in {phase}"),
    };
    let is_sampled = memory.mapped_used_bytes.or(memory.mapped_unknown_bytes).is_some();
    let tokens = report.context.as_ref().map_or(0, |context| context.tokens);
    let floor = if memory.mapped_unknown_bytes.is_some() { ", at least" } else { "" };
    [
        (&*format!("{used}{floor}"), memory.mapped_used_bytes),
        ("weights mapped and idle", memory.mapped_idle_bytes),
        ("weights mapped, perhaps idle", memory.mapped_unknown_bytes),
        (
            if is_inferred { "weights copied (inferred)" } else { "weights copied" },
            memory.copied_bytes,
        ),
        ("weights on a device", memory.device_bytes),
        ("rest of the device's RAM", memory.other_device_bytes),
        ("weights swapped", memory.swapped_bytes),
        (&format!("context of {tokens} tokens"), memory.context_bytes),
        ("rest of the heap", Some(memory.other_heap_bytes)),
        ("shared memory", Some(memory.shared_bytes)),
        (
            if is_sampled { "code and other mappings" } else { "mapped files" },
            Some(memory.other_mapped_bytes),
        ),
    ]
    .map(|(name, bytes)| (name.to_owned(), bytes))
}
