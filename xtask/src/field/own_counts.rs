//! The counts that an engine prints about its own run, which the report must match.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{own_times, run::Printed};
use crate::json::MIB;

/// How many requests there were.
pub const REQUESTS: &str = "requests";
/// How many passes over the weights there were, in all phases.
pub const PASSES: &str = "passes";
/// The size of the KV cache.
pub const CONTEXT: &str = "context_bytes";
/// The parts of `memory_breakdown` together.
pub const RESIDENT: &str = "resident_bytes";

/// A figure of the report, and what the engine gave for it.
#[derive(Serialize, Deserialize)]
pub struct OwnCount {
    /// `None` for a figure of the whole run, or of the model files summed.
    pub phase: Option<String>,
    /// For a figure of one request, that request's index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<usize>,
    pub key: String,
    pub count: u64,
    /// How far the report may differ from `count`, where the engine's figure is itself inexact.
    pub slack: u64,
}

impl OwnCount {
    pub fn is_time(&self) -> bool {
        self.key.contains("_ns")
    }

    /// A figure of the whole run.
    fn whole(key: &str, count: u64, slack: u64) -> Self {
        Self { phase: None, request: None, key: key.to_owned(), count, slack }
    }
}

impl fmt::Display for OwnCount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.phase, self.request) {
            (None, None) if self.key == RESIDENT => {
                write!(out, "{:.1} MiB resident", self.count as f64 / MIB)
            }
            (None, None) if self.key == CONTEXT => {
                write!(out, "{:.1} MiB of context", self.count as f64 / MIB)
            }
            (None, None) if self.key == PASSES => write!(out, "{} passes", self.count),
            (None, None) if self.key == REQUESTS => write!(
                out,
                "{} {}",
                self.count,
                if self.count == 1 { "request" } else { "requests" }
            ),
            (Some(phase), _) if self.is_time() => {
                write!(out, "{:.0} ms of {phase}", self.count as f64 / 1e6)
            }
            (Some(phase), _) if self.key.starts_with("memory/") => {
                write!(out, "{:.1} MiB of heap in {phase}", self.count as f64 / MIB)
            }
            (Some(phase), _) if self.key.ends_with("_bytes") => {
                write!(out, "{:.1} MiB used in {phase}", self.count as f64 / MIB)
            }
            (Some(phase), _) => write!(out, "{} {phase} {}", self.count, self.key),
            (None, Some(index)) => {
                write!(out, "{} {} in request {}", self.count, self.key, index + 1)
            }
            (None, None) => write!(out, "{:.1} MiB copied", self.count as f64 / MIB),
        }
    }
}

/// Where an engine prints its counts.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counter {
    None,
    LlamaContextLog,
    LlamaBufferLog,
    /// The size of the KV cache alone.
    LlamaCacheLog,
    /// The number of responses alone.
    Responses,
    /// The tokens of each response, without their times.
    LlamaResponseTokens,
    LlamaSlotLog,
    LlamaPictureLog,
    LlamaResponses,
    LlamaBenchJson,
    OllamaResponse,
    WhisperLog,
    DiffusionLog,
    ConvertedBytes,
    /// Lines such as `own decode tokens: 8`, from our own script around the engine.
    OwnLines,
    /// These three are for the scan, which sees passes and no tokens. Each prompt must fit one batch.
    LlamaLoggedPasses,
    LlamaServedPasses,
    /// A line such as `passes: 8`, from our own script.
    PrintedPasses,
}

impl Counter {
    pub fn read(self, printed: &Printed) -> Result<Vec<OwnCount>> {
        let requests = match self {
            Self::Responses
            | Self::LlamaResponseTokens
            | Self::LlamaResponses
            | Self::LlamaServedPasses
            | Self::OllamaResponse => Some(printed.responses.len() as u64),
            Self::LlamaContextLog | Self::LlamaBufferLog | Self::LlamaSlotLog => Some(1),
            _ => None,
        };
        let mut figures = self.counts(printed)?;
        figures.extend(requests.map(|count| OwnCount::whole(REQUESTS, count, 0)));
        figures.extend(own_times::read(self, printed)?);
        figures.extend(
            printed.resident_bytes.map(|bytes| OwnCount::whole(RESIDENT, bytes, bytes / 20)),
        );
        Ok(figures)
    }

    fn counts(self, printed: &Printed) -> Result<Vec<OwnCount>> {
        let log = format!("{}\n{}", printed.stdout, printed.stderr);
        let logged = |label| count_after_time(&log, label);
        // A server counts an answer's first token too, which comes from the prompt's step.
        let answered =
            |prompt: u64, generated: u64, requests: u64| text(prompt, generated - requests);
        Ok(match self {
            Self::None | Self::Responses => Vec::new(),
            Self::LlamaCacheLog => {
                let last =
                    log.rfind("KV buffer size =").context("the engine printed no KV buffer")?;
                let bytes = (number_after(&log[last..], "=")? * MIB) as u64;
                vec![OwnCount::whole(CONTEXT, bytes, bytes / 20)]
            }
            Self::LlamaContextLog => text(logged("prompt eval time")?, logged("  eval time")?),
            Self::LlamaBufferLog => {
                let mut counts = Self::LlamaContextLog.counts(printed)?;
                counts.push(copied(heap_buffer_bytes(&log)?));
                counts
            }
            // One pass warms up, and one is the prompt's.
            Self::LlamaLoggedPasses => {
                vec![passes(2 + logged("  eval time")?), own("prefill", "steps", 1)]
            }
            // A server warms up, and then tests whether its cache can drop a sequence's end.
            Self::LlamaServedPasses => {
                let requests = printed.responses.len() as u64;
                vec![
                    passes(2 + sum(&printed.responses, "/timings/predicted_n")?),
                    own("prefill", "steps", requests),
                ]
            }
            Self::PrintedPasses => vec![passes(number_after(&log, "passes:")? as u64)],
            Self::OwnLines => own_lines(&printed.stdout)?,
            Self::ConvertedBytes => vec![copied(number_after(&log, "file bytes converted:")?)],
            Self::LlamaSlotLog => answered(logged("prompt eval time")?, logged("  eval time")?, 1),
            Self::LlamaPictureLog => {
                let encodings =
                    log.matches("encoding done in").chain(log.matches("slice encoded in"));
                // llama.cpp counts a token once it has waited for it, and never waits for the last.
                let mut counts = text(logged("prompt eval time")?, logged("  eval time")? + 1);
                counts.push(own("image-encode", "steps", encodings.count() as u64));
                counts
            }
            Self::LlamaResponses | Self::LlamaResponseTokens => {
                let responses = &printed.responses;
                let (prompt, generated) =
                    (sum(responses, "/timings/prompt_n")?, sum(responses, "/timings/predicted_n")?);
                let mut counts = answered(prompt, generated, responses.len() as u64);
                for (index, response) in responses.chunks(1).enumerate() {
                    for (key, own_key) in [
                        ("prompt_tokens", "/timings/prompt_n"),
                        ("generated_tokens", "/timings/predicted_n"),
                    ] {
                        counts.push(OwnCount {
                            request: Some(index),
                            ..OwnCount::whole(key, sum(response, own_key)?, 0)
                        });
                    }
                }
                counts
            }
            Self::LlamaBenchJson => {
                let tests: Vec<Value> = serde_json::from_str(&printed.stdout)?;
                let repeats = tests
                    .first()
                    .and_then(|test| test["samples_ns"].as_array())
                    .context("no test ran")?
                    .len() as u64;
                text(sum(&tests, "/n_prompt")? * repeats, sum(&tests, "/n_gen")? * repeats)
            }
            Self::OllamaResponse => {
                let counts = text(
                    sum(&printed.responses, "/prompt_eval_count")?,
                    sum(&printed.responses, "/eval_count")?,
                );
                let counts = counts.into_iter().map(|count| OwnCount { slack: 1, ..count });
                counts.chain([copied(heap_buffer_bytes(&log)?)]).collect()
            }
            Self::WhisperLog => {
                let decoded =
                    logged("decode time")? + logged("batchd time")? + logged("prompt time")?;
                // whisper.cpp prints 1 for a kind of call that it never made.
                let decoder_bytes = whisper_decoder_bytes(&log)?;
                vec![
                    OwnCount {
                        slack: decoder_bytes / 20,
                        ..own("decode", "copied_working_set_bytes", decoder_bytes)
                    },
                    own("audio-encode", "steps", logged("encode time")?),
                    OwnCount { slack: 2, ..own("decode", "tokens", decoded) },
                    copied(number_after(&log, "model size    =")? * 1e6),
                ]
            }
            Self::DiffusionLog => {
                let bar = log
                    .split(['\r', '\n'])
                    .rfind(|line| line.contains("s/it") || line.contains("it/s"));
                let steps = bar.and_then(|bar| {
                    bar.rsplit_once("| ")?.1.split('/').next()?.trim().parse::<u64>().ok()
                });
                // With guidance, a sampling step is two passes over the weights.
                vec![own("denoise", "steps", 2 * steps.context("it printed no progress")?)]
            }
        })
    }
}

pub fn own(phase: &str, key: &str, count: u64) -> OwnCount {
    OwnCount { phase: Some(phase.to_owned()), request: None, key: key.to_owned(), count, slack: 0 }
}

/// Bytes and times may be off by 5%.
fn own_lines(printed: &str) -> Result<Vec<OwnCount>> {
    let counts = Vec::from_iter(printed.lines().filter_map(|line| {
        let (name, count) = line.strip_prefix("own ")?.split_once(": ")?;
        let ((phase, key), count) = (name.split_once(' ')?, count.parse().ok()?);
        let slack = if key.ends_with("_bytes") || key.ends_with("_ns") { count / 20 } else { 0 };
        Some(OwnCount { slack, ..own(phase, key, count) })
    }));
    ensure!(!counts.is_empty(), "the script printed no count");
    Ok(counts)
}

/// To within 2%.
fn passes(count: u64) -> OwnCount {
    OwnCount::whole(PASSES, count, count / 50)
}

/// To within 5%.
fn copied(bytes: f64) -> OwnCount {
    OwnCount::whole("copied_bytes", bytes as u64, bytes as u64 / 20)
}

/// From lines such as `CPU_REPACK model buffer size = 56.95 MiB`. A dry run's buffers are empty.
fn heap_buffer_bytes(log: &str) -> Result<f64> {
    const LABEL: &str = "model buffer size =";
    let buffers = Vec::from_iter(log.lines().filter(|line| line.contains(LABEL)));
    ensure!(!buffers.is_empty(), "the engine printed no `{LABEL}`");
    let in_heap = buffers.iter().filter(|line| !line.contains("Mapped"));
    in_heap.map(|line| Ok(number_after(line, LABEL)? * MIB)).sum()
}

fn number_after(log: &str, label: &str) -> Result<f64> {
    let number = || log.split_once(label)?.1.split_whitespace().next()?.parse().ok();
    number().with_context(|| format!("the engine printed no `{label}`"))
}

fn text(prompt: u64, decoded: u64) -> Vec<OwnCount> {
    vec![own("prefill", "tokens", prompt), own("decode", "tokens", decoded)]
}

/// From a line such as `prompt eval time = 66.85 ms / 8 tokens`.
pub fn count_after_time(log: &str, label: &str) -> Result<u64> {
    let count = |line: &str| line.split_once(" ms /")?.1.split_whitespace().next()?.parse().ok();
    let mut lines = log.lines().filter(|line| line.contains(label));
    lines.find_map(count).with_context(|| format!("the engine printed no `{}`", label.trim()))
}

fn sum(objects: &[Value], pointer: &str) -> Result<u64> {
    let count = |object: &Value| {
        object
            .pointer(pointer)
            .and_then(Value::as_u64)
            .with_context(|| format!("{object} has no {pointer}"))
    };
    objects.iter().map(count).sum()
}

/// From the dimensions in the log: F16 token embeddings and layers, and F32 position embeddings.
fn whisper_decoder_bytes(log: &str) -> Result<u64> {
    /// Four square matrices in each of two attentions, and two in the MLP of four times the size.
    const SQUARES_PER_LAYER: f64 = 16.0;
    let size = |name: &str| number_after(log, &format!("{name:<14}="));
    let (width, layers) = (size("n_text_state")?, size("n_text_layer")?);
    let halves = width * (size("n_vocab")? + layers * SQUARES_PER_LAYER * width);
    Ok((2.0 * halves + 4.0 * width * size("n_text_ctx")?) as u64)
}
