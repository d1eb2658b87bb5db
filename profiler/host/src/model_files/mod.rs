//! Recognises model files and reads their tensor tables, without warming the page cache.

mod arguments;
mod external;
mod header;

use std::{fs::File, path::Path};

pub use arguments::{expand_named, in_command, in_folder, limit_bytes, mapped_by};
pub use external::DataFiles;
pub use header::{is_model, may_hold_weights, shape_of};

use faultscope_trace::Tensor;

/// Empty when the file has no table that can be read.
pub fn tensors_of(file: &File, size_bytes: u64, path: &Path) -> Vec<Tensor> {
    DataFiles::default().read_table(file, size_bytes, path).1.unwrap_or_default()
}
