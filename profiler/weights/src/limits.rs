//! Bounds on what a header may claim, each far above what published models need.

/// A vocabulary of 262,144 tokens with its merges takes about 15 MiB.
pub const GGUF_HEADER_BYTES: u64 = 256 << 20;
/// The limit of the format's reference implementation.
pub const SAFETENSORS_HEADER_BYTES: u64 = 100_000_000;
/// A mixture of experts with one tensor for each expert has about 100,000.
pub const TENSORS: u64 = 1 << 20;
pub const METADATA_KEYS: u64 = 1 << 16;
/// Over all the arrays of a GGUF header. Large vocabularies need about 1.5 million.
pub const ARRAY_ITEMS: u64 = 1 << 23;
/// Published files do not nest arrays at all.
pub const ARRAY_DEPTH: u32 = 8;
/// For keys and tensor names.
pub const NAME_BYTES: u64 = u16::MAX as u64;
/// ggml has 4, and video models in safetensors have 5.
pub const DIMENSIONS: u64 = 16;
