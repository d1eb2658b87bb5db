//! The engine computes on a GPU, where the use of its weights is not seen.

use faultscope_text::units::{Bytes, Nanos};

use super::remedies::{self, Remedy, with_setting};
use crate::measure::{Finding, Phase, Report};

/// Weights or waits are worth mentioning above 1 / this of the model's size or the phase's time.
const NOTABLE_DIVISOR: u64 = 10;
const PROFILE: &str =
    "Work on a GPU raises no faults; to see where its time goes, use its own profiler.";

pub fn find(report: &Report) -> Option<Finding> {
    let (model, uploaded) = (report.model_bytes()?, report.uploaded_bytes());
    let waiting = most_waiting(report);
    let wait = waiting.map(|(phase, wait_ns)| {
        let whole = Nanos(phase.row.duration_ns);
        format!("{} waited for it for {} of its {whole}", phase.name, Nanos(wait_ns))
    });
    let mut message = match wait {
        wait if uploaded > model / NOTABLE_DIVISOR => format!(
            "{} of the {} of weights is on a GPU or another device{}.",
            Bytes(uploaded),
            Bytes(model),
            wait.map_or(String::new(), |wait| format!(", and {wait}")),
        ),
        Some(wait) if waiting.is_some_and(|(phase, ns)| ns > phase.row.duration_ns / 2) => {
            format!("The engine computes on a GPU or another device: {wait}.")
        }
        _ => format!(
            "The engine has {} open and was not seen to compute from its {} of weights, so they \
             are most likely on the GPU.",
            idle_mappings_device(report)?,
            Bytes(model)
        ),
    };
    let in_ram = report.total.row.memory.and_then(|memory| memory.device_bytes);
    message += &match in_ram {
        None | Some(0) => String::new(),
        // Of a software driver's memory, only the weights are known.
        Some(bytes) if bytes == uploaded => {
            " The device keeps them in the machine's RAM.".to_owned()
        }
        Some(bytes) => format!(" The device holds {} of the machine's RAM.", Bytes(bytes)),
    };
    let cached = report.total.row.cached_bytes;
    let advice = match left_in_cache(report, uploaded) {
        None => PROFILE.to_owned(),
        Some(bytes) => {
            let is_known = report.gpu_shares_ram || in_ram >= Some(uploaded / 2);
            let lead = if is_known { "The" } else { "If the GPU shares the machine's RAM, the" };
            message +=
                &format!(" {lead} file's {} in the page cache is in that RAM too.", Bytes(bytes));
            let spare = with_setting(
                report,
                "To leave no file cached, use direct I/O",
                Remedy::BypassCache,
            );
            format!("{PROFILE} {spare}")
        }
    };
    Some(
        Finding::new("gpu-offload", message, advice)
            .with("model_bytes", model)
            .with("cached_bytes", cached)
            .with("device_bytes", Some(uploaded).filter(|&bytes| bytes > 0))
            .with("device_memory_bytes", in_ram)
            .with("device_wait_ns", waiting.map(|(_, wait_ns)| wait_ns)),
    )
}

/// The working phase that waited longest for the device, among those where the wait is notable.
fn most_waiting(report: &Report) -> Option<(&Phase, u64)> {
    let waits =
        report.working_phases().filter_map(|phase| Some((phase, phase.row.device_wait_ns?)));
    let notable =
        waits.filter(|(phase, wait_ns)| *wait_ns > phase.row.duration_ns / NOTABLE_DIVISOR);
    notable.max_by_key(|&(_, wait_ns)| wait_ns)
}

/// The open GPU, if the CPU used less than half of the weights.
fn idle_mappings_device(report: &Report) -> Option<&String> {
    let device = report.gpu_device.as_ref().filter(|_| report.may_compute_on_gpu)?;
    let on_cpu = report.main_row().1.weights_in_use.filter(|_| report.has_work());
    // A cache of packed weights replaces its model, which then goes unused.
    let largest = report.file_sets().iter().filter_map(|set| set.size_bytes()).max()?;
    (on_cpu.map_or(report.copied_bytes(), |(bytes, _)| bytes) < largest / 2).then_some(device)
}

/// The cached bytes, if bypassing the page cache would save RAM. With most of the weights on the
/// CPU, it would only move them to the heap.
fn left_in_cache(report: &Report, uploaded: u64) -> Option<u64> {
    let model = report.model_bytes()?;
    let cached = report.total.row.cached_bytes.filter(|&bytes| bytes > model / NOTABLE_DIVISOR)?;
    let is_mostly_on_cpu = (1..model / 2).contains(&uploaded);
    (!is_mostly_on_cpu && !remedies::is_in_use(report, Remedy::BypassCache)).then_some(cached)
}
