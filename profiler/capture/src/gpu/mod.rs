//! Detects whether the target may compute on a GPU, and how much RAM the GPU holds. An open device
//! is not enough: any app with a screen opens one just to draw.

mod accounts;
mod memory;

pub use memory::GpuMemory;

use faultscope_engines::Engines;
use faultscope_sys::is_android;
use faultscope_trace::Fact;

use super::recorder::Recorder;

/// Path prefixes of Jetson's, Adreno's and Mali's devices. Their memory is the machine's RAM.
const SHARING_DEVICES: [&str; 5] =
    ["/dev/nvmap", "/dev/nvgpu", "/dev/nvhost", "/dev/kgsl", "/dev/mali"];
/// These may be graphics cards, with memory of their own.
const OTHER_DEVICES: [&str; 3] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/render"];
/// Parts of the names, in lower case, of the libraries through which engines compute on a GPU.
const COMPUTING_LIBRARIES: [&str; 4] = ["libcuda.", "libamdhip", "libze_loader", "opencl"];
/// Android draws every app through this one.
const VULKAN: &str = "libvulkan.";
/// Drivers that compute on the CPU, and so open no device.
const SOFTWARE_DRIVERS: [&str; 3] = ["libvulkan_lvp.", "libvk_swiftshader.", "libpocl."];

pub fn is_device(path: &str) -> bool {
    SHARING_DEVICES.iter().chain(&OTHER_DEVICES).any(|device| path.starts_with(device))
}

fn is_computing_library(name: &str, engines: &Engines) -> bool {
    COMPUTING_LIBRARIES.iter().any(|part| name.contains(part))
        || engines.iter().any(|engine| engine.gpu_libraries.matches(name))
        || name.starts_with(VULKAN) && !is_android()
}

#[derive(Default)]
pub struct GpuUse {
    /// Whether the open device shares the machine's RAM; `None` until one is open.
    shares_ram: Option<bool>,
    has_library: bool,
    has_software_driver: bool,
    has_weights: bool,
}

impl GpuUse {
    pub fn opened(&mut self, device: String, recorder: &mut Recorder) {
        // A Jetson opens devices of both kinds.
        let shares_ram = SHARING_DEVICES.iter().any(|name| device.starts_with(name));
        if self.shares_ram < Some(shares_ram) {
            self.shares_ram = Some(shares_ram);
            recorder.fact(Fact::GpuOpened { device, shares_ram });
        }
    }

    pub fn library_loaded(&mut self, file_name: &str, engines: &Engines, recorder: &mut Recorder) {
        let name = file_name.to_lowercase();
        self.has_software_driver |= SOFTWARE_DRIVERS.iter().any(|driver| name.starts_with(driver));
        if is_computing_library(&name, engines) && !std::mem::replace(&mut self.has_library, true) {
            recorder.fact(Fact::GpuLibrary);
        }
    }

    pub fn has_weights(&self) -> bool {
        self.has_weights
    }

    /// Whether the engine's steps may have anything to wait for.
    pub fn has_device(&self) -> bool {
        self.shares_ram.is_some() || self.has_software_driver || self.has_weights
    }

    pub fn may_compute(&self) -> bool {
        self.shares_ram.is_some() && (self.has_library || self.has_weights)
    }
}
