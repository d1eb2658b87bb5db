//! The phase names that faultscope assigns, or treats specially.

/// The time before the first phase is announced.
pub const STARTUP: &str = "startup";
pub const LOAD: &str = "load";
pub const WARMUP: &str = "warmup";
pub const PREFILL: &str = "prefill";
pub const DECODE: &str = "decode";
/// In speculative decoding: a small model guesses tokens, and the large one checks them in one batch.
pub const DRAFT: &str = "draft";
pub const VERIFY: &str = "verify";
pub const IMAGE_ENCODE: &str = "image-encode";
/// Inference that could not be classified, as prefill or decode for example.
pub const COMPUTE: &str = "compute";
pub const IDLE: &str = "idle";

/// The slice names that count as phases in another tool's capture, without a rule.
pub const STANDARD: [&str; 9] = [
    LOAD,
    WARMUP,
    PREFILL,
    DECODE,
    IMAGE_ENCODE,
    "audio-encode",
    "text-encode",
    "denoise",
    "image-decode",
];

pub const MAX_BYTES: usize = 256;

/// Validates a phase name. The error states the rule that it breaks.
pub fn checked(name: &str) -> Result<String, String> {
    if name.is_empty() || name.contains(char::is_whitespace) {
        Err("a phase name is one word".to_owned())
    } else if name.len() > MAX_BYTES {
        Err(format!("a phase name has at most {MAX_BYTES} bytes"))
    } else {
        Ok(name.to_owned())
    }
}
