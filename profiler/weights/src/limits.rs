//! Bounds on what a header may claim, each far above what published models need.

/// A vocabulary of 262,144 tokens with its merges takes about 15 MiB.
pub const GGUF_HEADER_BYTES: u64 = 256 << 20;
/// The limit of the format's reference implementation.
pub const SAFETENSORS_HEADER_BYTES: u64 = 100_000_000;
/// A mixture of experts with one tensor for each expert has about 100,000.
pub const TENSORS: u64 = 1 << 20;
pub const METADATA_KEYS: u64 = 1 << 16;
/// The total of items in all the arrays of a GGUF header. Large vocabularies need about 1.5
/// million.
pub const ARRAY_ITEMS: u64 = 1 << 23;
/// Published files do not nest arrays at all.
pub const ARRAY_DEPTH: u32 = 8;
/// The length of a metadata key or a tensor's name.
pub const NAME_BYTES: u64 = u16::MAX as u64;
/// ggml has 4, and video models in safetensors have 5.
pub const DIMENSIONS: u64 = 16;
/// The bytes that may be read of a TFLite, ExecuTorch or ONNX file. A graph of 100,000 nodes needs
/// about half of this.
pub const SCATTERED_BYTES: u64 = 256 << 20;
/// Each read and each seek count as at least this much, so that the limit bounds time as well.
pub const SCATTERED_READ_COST: u64 = 8;
pub const SCATTERED_BLOCK_COST: u64 = 1024;
/// ONNX graphs nest in the branches and bodies of their nodes.
pub const GRAPH_DEPTH: u32 = 16;
pub const ZIP_NAME_BYTES: usize = 512;
pub const ZIP_ENTRIES: u64 = 1 << 18;
/// How many of a zip's entries may be opened, and how many entries may be models.
pub const ZIP_CANDIDATES: usize = 4096;
pub const ZIP_MODELS: usize = 64;
/// A MediaPipe task is a zip of models, and is itself stored in an APK.
pub const ZIP_DEPTH: u32 = 2;
pub const PICKLE_BYTES: u64 = 32 << 20;
