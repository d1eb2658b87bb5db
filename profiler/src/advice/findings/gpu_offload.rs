//! The weights went to a GPU, where their use is not seen.

use crate::{
    analysis::{Finding, Report},
    units::Bytes,
};

pub fn find(report: &Report) -> Option<Finding> {
    let (device, model) = (report.gpu_device.as_ref()?, report.model_bytes()?);
    let steady = report.steady_phase().and_then(|phase| phase.row.measures.working_set_bytes);
    // An engine may open a GPU only to look at it.
    if steady.is_some_and(|bytes| bytes >= model / 2) {
        return None;
    }
    let cached = report.total.row.cached_bytes;
    let mut message = format!(
        "The engine has {device} open and was not seen to compute from its {} of weights, so they \
         are most likely on the GPU, and a lack of faults says nothing about its speed.",
        Bytes(model)
    );
    if let Some(bytes @ 1..) = cached {
        message += &format!(
            " On a Jetson or a phone, the {} still cached shares RAM with that copy.",
            Bytes(bytes)
        );
    }
    let advice = "Load without a second copy: -dio or --no-mmap (in newer llama.cpp, --load-mode dio); \
                  profile the decode with the GPU's own tools.";
    Some(
        Finding::new("gpu-offload", message, advice)
            .with("model_bytes", model)
            .with("cached_bytes", cached),
    )
}
