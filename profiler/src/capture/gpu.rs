//! Whether the target may compute on a GPU. An app with a screen has one open just to draw.

use super::recorder::Recorder;
use crate::{sys::is_android, trace::Fact};

/// How the names of NVIDIA's, Jetson's, Adreno's, Mali's and the generic GPU devices begin.
const DEVICES: [&str; 7] = [
    "/dev/nvidia",
    "/dev/nvgpu",
    "/dev/nvhost",
    "/dev/kgsl",
    "/dev/mali",
    "/dev/kfd",
    "/dev/dri/render",
];
/// Parts of the names, in lower case, of the libraries through which engines compute on a GPU.
const COMPUTING_LIBRARIES: [&str; 8] = [
    "libcuda.",
    "libamdhip",
    "libze_loader",
    "opencl",
    "ggml-vulkan",
    "mnn_vulkan",
    "mnn_cl",
    "tensorflowlite_gpu",
];
/// Android draws every app through this one.
const VULKAN: &str = "libvulkan.";

pub fn is_device(path: &str) -> bool {
    DEVICES.iter().any(|device| path.starts_with(device))
}

pub fn is_computing_library(file_name: &str) -> bool {
    let name = file_name.to_lowercase();
    COMPUTING_LIBRARIES.iter().any(|part| name.contains(part))
        || name.starts_with(VULKAN) && !is_android()
}

#[derive(Default)]
pub struct GpuUse {
    is_open: bool,
    has_library: bool,
    has_weights: bool,
}

impl GpuUse {
    pub fn opened(&mut self, device: String, recorder: &mut Recorder) {
        if !std::mem::replace(&mut self.is_open, true) {
            recorder.fact(Fact::GpuOpened { device });
        }
    }

    pub fn library_loaded(&mut self, recorder: &mut Recorder) {
        if !std::mem::replace(&mut self.has_library, true) {
            recorder.fact(Fact::GpuLibrary);
        }
    }

    pub fn weights_uploaded(&mut self) {
        self.has_weights = true;
    }

    pub fn may_compute(&self) -> bool {
        self.is_open && (self.has_library || self.has_weights)
    }
}
