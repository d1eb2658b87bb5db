use crate::limits;

/// A kind of model file.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Safetensors,
    /// whisper.cpp's and older ggml files: recognised, but they have no table.
    Ggml,
}

impl Format {
    /// Recognises a model from up to the first 4096 bytes of its file.
    pub fn sniff(head: &[u8]) -> Option<Format> {
        let (start, rest) = head.split_first_chunk::<8>()?;
        // A magic of four letters can open a text file, so the number after it must be small too.
        match start {
            [b'G', b'G', b'U', b'F', 1..=255, 0, 0, 0]
            | [b'G', b'G', b'U', b'F', 0, 0, 0, 1..=255] => Some(Format::Gguf),
            [b'l', b'm', b'g', b'g', _, _, _, 0]
            | [b'f', b'm', b'g', b'g', 1..=255, 0, 0, 0]
            | [b't', b'j', b'g', b'g', 1..=255, 0, 0, 0] => Some(Format::Ggml),
            _ => is_safetensors(u64::from_le_bytes(*start), rest).then_some(Format::Safetensors),
        }
    }

    /// The format's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Format::Gguf => "gguf",
            Format::Safetensors => "safetensors",
            Format::Ggml => "ggml",
        }
    }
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
