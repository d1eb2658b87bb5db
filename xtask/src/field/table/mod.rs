//! The situations that faultscope must be right about.

mod android;
mod ggml;
mod phones;
mod python;
mod vulkan;

use super::row::Row;

pub fn rows() -> Vec<Row> {
    [ggml::rows(), vulkan::rows(), python::rows(), phones::rows(), android::rows()].concat()
}
