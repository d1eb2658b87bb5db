//! A language model's context: the keys and values that it keeps for each token.

use faultscope_engines::Setting;
use faultscope_trace::ContextShape;
use faultscope_weights::gguf::bytes_per_value;
use schemars::JsonSchema;
use serde::Serialize;

use crate::measure::Report;

const DEFAULT_TYPE: &str = "f16";
/// The heap must hold this share of a context to show that it was allocated.
const ALLOCATED_SHARE: f64 = 0.95;
/// What a batch touches for each of its tokens, in bytes for each number of the feed-forward block, of
/// the state, and of its row in the attention mask. They cover what llama.cpp touches on a CPU.
const BATCH_BYTES: [f64; 3] = [12.0, 24.0, 6.0];

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Context {
    /// Its length.
    pub tokens: u64,
    /// Its size when full.
    pub bytes: u64,
    /// What each token adds.
    pub bytes_per_token: f64,
    /// The tokens that the longest request was seen to compute, without a cached beginning; absent if none was counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_tokens: Option<u64>,
    #[serde(skip)]
    shape: ContextShape,
    /// The most tokens that the engine computes at once, and the most that it was seen to.
    #[serde(skip)]
    batch_tokens: u64,
    #[serde(skip)]
    seen_batch_tokens: u64,
}

impl Context {
    /// A context is allocated in steps of this many tokens.
    pub const STEP_TOKENS: u64 = 256;

    /// The length and types are the command's, and count only if the heap bears them out.
    pub fn of(report: &Report, shape: ContextShape) -> Result<Self, &'static str> {
        let (engine, engines) = (report.engine.as_deref(), &report.engines);
        let default_batch = engines.named(engine).find_map(|own| own.batch_tokens);
        let default_batch = default_batch
            .ok_or("it is not known how this engine sets the length of its context")?;
        if report.uploaded_bytes() > 0 || report.may_compute_on_gpu {
            return Err("a device may hold the context");
        }
        let given = |setting| engines.given(engine, setting, &report.command);
        let number = |setting| {
            given(setting)?.parse::<u32>().ok().filter(|&number| number > 0).map(u64::from)
        };
        let width = |setting| {
            bytes_per_value(given(setting).unwrap_or(DEFAULT_TYPE))
                .ok_or("the cache's type is not known")
        };
        let bytes_per_token = shape.keys as f64 * width(Setting::KeyType)?
            + shape.values as f64 * width(Setting::ValueType)?;
        let asked = number(Setting::ContextTokens);
        let tokens = Self::rounded(asked.unwrap_or(shape.trained_tokens));
        let steps = report.phases.iter().flat_map(|phase| phase.steps());
        let lengths = report.requests.iter().filter_map(|own| {
            Some(own.prompt_tokens?.saturating_add(own.generated_tokens.unwrap_or(0)))
        });
        let context = Self {
            tokens,
            bytes: (tokens as f64 * bytes_per_token) as u64,
            bytes_per_token,
            used_tokens: lengths.max(),
            shape,
            batch_tokens: number(Setting::BatchTokens).unwrap_or(default_batch),
            seen_batch_tokens: steps
                .filter_map(|step| Some(step.tokens? / step.count()))
                .max()
                .unwrap_or(0),
        };
        let total = &report.total.row;
        let heap =
            total.memory.map_or(0, |own| own.anonymous_bytes.saturating_add(own.swapped_bytes));
        // A heap of unknown contents could hold a context of a length that nobody asked for.
        let copied = total
            .copied_bytes
            .or(asked.and(Some(0)))
            .or((report.began_late() && report.files.iter().all(|file| !file.is_read()))
                .then_some(0));
        let is_allocated =
            copied.is_some_and(|copied| context.fits_in(heap.saturating_sub(copied)));
        let was_cut_short = asked.is_some() && report.killed_for_memory == Some(true);
        (is_allocated || was_cut_short).then_some(context).ok_or(
            "the heap does not bear out the length that the command gives, or else the model's own",
        )
    }

    /// The longest context that the model is made for.
    pub fn longest_tokens(&self) -> u64 {
        Self::rounded(self.shape.trained_tokens).max(self.tokens)
    }

    pub fn rounded(tokens: u64) -> u64 {
        tokens.min(u32::MAX.into()).next_multiple_of(Self::STEP_TOKENS)
    }

    /// Whether this much heap can be the context.
    pub fn fits_in(&self, heap_bytes: u64) -> bool {
        heap_bytes as f64 >= ALLOCATED_SHARE * self.bytes as f64
    }

    pub fn bytes_for(&self, tokens: u64) -> u64 {
        (tokens as f64 * self.bytes_per_token) as u64
    }

    /// What a full batch at the end of a context of this length touches, beyond what this run did.
    pub fn untouched_batch_bytes(&self, tokens: u64) -> u64 {
        let bytes = |batch: u64, length: u64| {
            let numbers = [self.shape.feed_forward, self.shape.state, length];
            let each: f64 = numbers
                .into_iter()
                .zip(BATCH_BYTES)
                .map(|(count, bytes)| count as f64 * bytes)
                .sum();
            (batch.min(self.batch_tokens).min(length) as f64 * each) as u64
        };
        let seen =
            bytes(self.seen_batch_tokens, self.used_tokens.unwrap_or(self.seen_batch_tokens));
        bytes(self.batch_tokens, tokens).saturating_sub(seen)
    }
}
