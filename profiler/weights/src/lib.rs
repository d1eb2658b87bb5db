//! Reads the tensor table from a model file's header.
//!
//! Headers are untrusted: a cut or false one gives an [`Error`], and memory grows only with the
//! bytes that were really read.

mod error;
mod format;
pub mod gguf;
mod limits;
mod safetensors;
mod split;
mod tensor;

use std::io::{Read, Seek};

pub use error::Error;
pub use format::Format;
pub use split::split_siblings;
pub use tensor::Tensor;

/// Lists a file's tensors, sorted by offset and not overlapping.
///
/// Reading begins at the start of the file and stops at the end of the header. It makes many
/// small reads, so pass a buffered reader. The list is empty for a format that has no table.
pub fn read_tensors(
    mut reader: impl Read + Seek,
    format: Format,
    file_size: u64,
) -> Result<Vec<Tensor>, Error> {
    reader.rewind()?;
    match format {
        Format::Gguf => gguf::read_tensors(reader, file_size),
        Format::Safetensors => safetensors::read_tensors(reader, file_size),
        Format::Ggml => Ok(Vec::new()),
    }
}
