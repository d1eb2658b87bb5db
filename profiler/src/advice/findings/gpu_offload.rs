//! The weights went to a GPU, where their use is not seen.

use super::remedies::{Remedy, with_setting};
use crate::{
    analysis::{Finding, Report},
    units::Bytes,
};

pub fn find(report: &Report) -> Option<Finding> {
    let model = report.model_bytes()?;
    let handed =
        report.files.iter().filter_map(|file| file.device_bytes).fold(0, u64::saturating_add);
    let mut message = if handed > model / 10 {
        format!(
            "{} of the {} of weights was handed to a GPU or another device, where its use is not \
             seen, so a lack of faults says nothing about the engine's speed.",
            Bytes(handed),
            Bytes(model)
        )
    } else {
        let device = report.gpu_device.as_ref().filter(|_| report.may_compute_on_gpu)?;
        // An engine may open a GPU only to look at it.
        let on_cpu =
            report.main_row().1.weights_in_use.filter(|_| report.working_phases().next().is_some());
        let copied =
            report.files.iter().filter_map(|file| file.copied_bytes).fold(0, u64::saturating_add);
        // A cache of packed weights stands in for its model, which then lies unused.
        let largest = report.files.iter().filter_map(|file| file.size_bytes).max()?;
        if on_cpu.map_or(copied, |(bytes, _)| bytes) >= largest / 2 {
            return None;
        }
        format!(
            "The engine has {device} open and was not seen to compute from its {} of weights, so they \
             are most likely on the GPU, and a lack of faults says nothing about its speed.",
            Bytes(model)
        )
    };
    let cached = report.total.row.cached_bytes;
    if let Some(bytes @ 1..) = cached {
        message += &format!(
            " On a Jetson or a phone, the {} still cached shares RAM with that copy.",
            Bytes(bytes)
        );
    }
    let advice =
        "Profile the work with the GPU's own tools, and load without leaving the file cached";
    let advice = with_setting(report, advice, Remedy::BypassCache);
    Some(
        Finding::new("gpu-offload", message, advice)
            .with("model_bytes", model)
            .with("cached_bytes", cached)
            .with("device_bytes", Some(handed).filter(|&bytes| bytes > 0)),
    )
}
