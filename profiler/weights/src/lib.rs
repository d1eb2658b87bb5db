//! Reads the tensor table from a model file's header.
//!
//! Headers are untrusted: a truncated or malformed one gives an [`Error`], and memory grows only
//! with the bytes actually read, never with the sizes that a header claims.

mod bundle;
mod cactus;
mod collector;
mod error;
mod executorch;
mod flatbuffer;
mod format;
pub mod gguf;
mod limits;
mod litert_lm;
mod onnx;
mod pytorch;
mod safetensors;
mod set;
mod shape;
mod source;
mod split;
mod tensor;
mod tflite;
mod window;
mod xnnpack;
mod zip;

use std::io::{Read, Seek};

pub use error::Error;
pub use format::{Format, is_named_as_model};
pub use onnx::DataFile;
pub use set::{name_after_file, set_of};
pub use shape::{ContextShape, Shape};
use source::{ReadSeek, Source};
pub use split::split_siblings;
pub use tensor::Tensor;

/// Lists a file's tensors, sorted by offset and not overlapping.
///
/// This function reads the tables and seeks over the weights, in many small reads, so pass a
/// buffered reader. The list is empty for a format that has no table.
pub fn read_tensors(
    mut reader: impl Read + Seek,
    format: Format,
    file_size: u64,
) -> Result<Vec<Tensor>, Error> {
    read_nested(&mut reader, format, file_size, 0)
}

/// `depth` is the number of bundles, such as zips, that enclose the file.
fn read_nested(
    reader: &mut dyn ReadSeek,
    format: Format,
    file_size: u64,
    depth: u32,
) -> Result<Vec<Tensor>, Error> {
    reader.rewind()?;
    let scattered = |reader, name| Source::new(reader, file_size, name);
    match format {
        Format::Gguf => gguf::read_tensors(reader, file_size),
        Format::Safetensors => safetensors::read_tensors(reader, file_size),
        Format::Tflite => tflite::read_tensors(&scattered(reader, "TFLite")),
        Format::Executorch => executorch::read_program(&scattered(reader, "ExecuTorch")),
        Format::ExecutorchData => executorch::read_data(&scattered(reader, "ExecuTorch data")),
        Format::Onnx => onnx::read_tensors(&scattered(reader, "ONNX")),
        Format::Zip => zip::read_tensors(reader, file_size, depth),
        Format::LitertLm => litert_lm::read_tensors(reader, file_size, depth),
        Format::Pytorch => pytorch::read_tensors(reader, file_size),
        Format::XnnpackCache => xnnpack::read_tensors(&scattered(reader, "XNNPACK cache")),
        Format::Cactus => cactus::read_tensors(&scattered(reader, "Cactus")),
        Format::Ggml => Ok(Vec::new()),
    }
}
