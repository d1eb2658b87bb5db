//! The situations that faultscope must be right about.

mod android;
mod arm64;
mod ggml;
mod phones;
mod python;
mod vulkan;

use super::row::Row;

pub fn rows() -> Vec<Row> {
    [ggml::rows(), vulkan::rows(), python::rows(), phones::rows(), android::rows(), arm64::rows()]
        .concat()
}
