//! The situations that faultscope must be right about.

mod arm64;
mod ggml;
mod phones;
mod python;

use super::row::Row;

pub fn rows() -> Vec<Row> {
    [ggml::rows(), python::rows(), phones::rows(), arm64::rows()].concat()
}
