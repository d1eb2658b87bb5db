use std::io::{self, Read, Seek};
use std::path::Path;

use crate::{cactus, limits, onnx, pytorch, set, xnnpack, zip};

const HEAD_BYTES: u64 = 4096;

/// File suffixes of models, including formats with no magic number and formats whose tables are not
/// read.
const MODEL_SUFFIXES: &str = "gguf safetensors onnx onnx_data ort tflite litertlm task pte ptd pt \
                              pth ckpt engine plan mnn dlc";
const MIN_SUFFIXED_BYTES: u64 = 1 << 20;

/// A kind of model file.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Safetensors,
    /// whisper.cpp's and older ggml files: recognised, but they have no table.
    Ggml,
    /// TFLite and LiteRT.
    Tflite,
    /// A `.pte` program.
    Executorch,
    /// A `.ptd` file of a program's weights.
    ExecutorchData,
    /// An ONNX model, whose table lists the inline weights; see [`DataFile`](crate::DataFile) for
    /// the rest.
    Onnx,
    /// An APK or another zip, with at least one model stored uncompressed.
    Zip,
    /// A `.litertlm` bundle.
    LitertLm,
    /// The zip that `torch.save` writes.
    Pytorch,
    /// The packed weights that LiteRT keeps beside a model.
    XnnpackCache,
    /// One tensor of a Cactus model.
    Cactus,
}

impl Format {
    /// Like [`sniff`](Self::sniff), plus zips and XNNPACK caches, which the head alone cannot show.
    pub fn detect(mut reader: impl Read + Seek, file_size: u64) -> Option<Format> {
        let head = read_head(&mut reader).ok()?;
        if zip::begins(&head)
            && !pytorch::begins(&head)
            && zip::holds_model(&mut reader, file_size, 0)
        {
            Some(Format::Zip)
        } else if xnnpack::is_cache(&head, file_size) {
            Some(Format::XnnpackCache)
        } else {
            Format::sniff(&head)
        }
    }

    /// Recognises a model from up to the first 4096 bytes of its file.
    pub fn sniff(head: &[u8]) -> Option<Format> {
        let (start, rest) = head.split_first_chunk::<8>()?;
        // A text file may start with a four-letter magic, so the number after it must be small too.
        match start {
            [b'G', b'G', b'U', b'F', 1..=255, 0, 0, 0]
            | [b'G', b'G', b'U', b'F', 0, 0, 0, 1..=255] => Some(Format::Gguf),
            [b'l', b'm', b'g', b'g', _, _, _, 0]
            | [b'f', b'm', b'g', b'g', 1..=255, 0, 0, 0]
            | [b't', b'j', b'g', b'g', 1..=255, 0, 0, 0] => Some(Format::Ggml),
            // A FlatBuffer opens with the offset of its root table, which is small.
            [_, _, _, 0, b'T', b'F', b'L', b'3'] => Some(Format::Tflite),
            [_, _, _, 0, b'E', b'T', b'1', b'2'] => Some(Format::Executorch),
            [_, _, _, 0, b'F', b'T', b'0', b'1'] => Some(Format::ExecutorchData),
            b"LITERTLM" if rest.get(1..4) == Some(&[0; 3]) => Some(Format::LitertLm),
            _ if cactus::begins(head) => Some(Format::Cactus),
            _ if pytorch::begins(head) => Some(Format::Pytorch),
            _ if is_safetensors(u64::from_le_bytes(*start), rest) => Some(Format::Safetensors),
            _ => onnx::begins(head).then_some(Format::Onnx),
        }
    }

    /// The format's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Format::Gguf => "gguf",
            Format::Safetensors => "safetensors",
            Format::Ggml => "ggml",
            Format::Tflite => "tflite",
            Format::Executorch => "executorch",
            Format::ExecutorchData => "executorch-data",
            Format::Onnx => "onnx",
            Format::Zip => "zip",
            Format::LitertLm => "litertlm",
            Format::Pytorch => "pytorch",
            Format::XnnpackCache => "xnnpack-cache",
            Format::Cactus => "cactus",
        }
    }
}

/// Whether a file has a model's name or suffix, and is large enough to hold one.
pub fn is_named_as_model(name: &Path, file_size: u64) -> bool {
    let suffix = name.extension().unwrap_or_default();
    let has_suffix =
        MODEL_SUFFIXES.split_whitespace().any(|known| suffix.eq_ignore_ascii_case(known));
    // `.bin` and `.weight` are too common to count without the rest of the name.
    let name = name.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_pytorch = name.starts_with("pytorch_model") && name.ends_with(".bin");
    let is_named = has_suffix || is_pytorch || name.ends_with(".mnn.weight");
    is_named && file_size >= MIN_SUFFIXED_BYTES || set::is_shard(&name)
}

pub(crate) fn read_head(mut reader: impl Read + Seek) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.rewind()?;
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

/// Safetensors has no magic, only a length and then JSON, so look for one of its own keys.
fn is_safetensors(header_bytes: u64, json: &[u8]) -> bool {
    let holds = |key: &[u8]| json.windows(key.len()).any(|window| window == key);
    (2..=limits::SAFETENSORS_HEADER_BYTES).contains(&header_bytes)
        && json.starts_with(b"{")
        && (holds(b"\"data_offsets\"") || holds(b"\"__metadata__\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognises_models() {
        assert_eq!(Format::sniff(b"GGUF\x03\0\0\0"), Some(Format::Gguf));
        assert_eq!(Format::sniff(b"GGUF\0\0\0\x03"), Some(Format::Gguf));
        assert_eq!(Format::sniff(b"lmgg\x99\xca\0\0"), Some(Format::Ggml));
        assert_eq!(Format::sniff(b"tjgg\x03\0\0\0"), Some(Format::Ggml));
        let safetensors = b"\x40\0\0\0\0\0\0\0{\"a\":{\"data_offsets\":[0,4]";
        assert_eq!(Format::sniff(safetensors), Some(Format::Safetensors));
    }

    #[test]
    fn a_common_suffix_counts_only_in_a_models_name() {
        let is_named = |name: &str| is_named_as_model(name.as_ref(), 1 << 30);
        let models = ["a/pytorch_model.bin", "pytorch_model-00001-of-00002.bin", "llm.mnn.weight"];
        assert_eq!(models.map(is_named), [true; 3]);
        let others = ["firmware.bin", "pytorch_model.bin.index.json", "body.weight"];
        assert_eq!(others.map(is_named), [false; 3]);
    }

    #[test]
    fn leaves_ordinary_files_alone() {
        let heads: [&[u8]; 7] = [
            b"",
            b"GGUF",
            b"GGUF is a file format",
            b"lmggtfy.example",
            b"\x7fELF\x02\x01\x01\0\0\0\0\0",
            b"\x10\0\0\0\0\0\0\0{\"length\":\"prefixed\"}",
            &[0; 4096],
        ];
        for head in heads {
            assert_eq!(Format::sniff(head), None, "{head:?}");
        }
    }
}
