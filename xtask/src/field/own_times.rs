//! The timings that an engine prints about its own run, which the report must match.
//!
//! An engine times either its passes alone, or a request from the outside, with the sampling
//! between passes. Each is compared with the report's figure of the same kind.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    own_counts::{Counter, OwnCount, count_after_time, own},
    run::Printed,
};

/// The time in a phase's steps. With `/N` after it, in only the first N.
pub const STEPS: &str = "steps_ns";
/// A request's time from its first token to its end.
pub const ANSWER: &str = "answer_ns";
const FIRST_TOKEN: &str = "time_to_first_token_ns";
const MS: f64 = 1e6;

pub fn read(counter: Counter, printed: &Printed) -> Result<Vec<OwnCount>> {
    let log = format!("{}\n{}", printed.stdout, printed.stderr);
    let logged = |label| time_after(&log, label);
    Ok(match counter {
        Counter::None
        | Counter::LlamaLoggedPasses
        | Counter::LlamaServedPasses
        | Counter::PrintedPasses
        | Counter::LlamaCacheLog
        | Counter::Responses
        | Counter::LlamaResponseTokens
        | Counter::ConvertedBytes
        | Counter::OwnLines => Vec::new(),
        Counter::LlamaContextLog | Counter::LlamaBufferLog => vec![
            in_steps("prefill", logged("prompt eval time =")?),
            in_steps("decode", logged("  eval time =")?),
        ],
        Counter::LlamaSlotLog => {
            of_request(0, logged("prompt eval time =")?, logged("  eval time =")?).into()
        }
        // llama.cpp times a prompt from its first batch to its last, with the picture between.
        Counter::LlamaPictureLog => {
            let key = format!("{STEPS}/{}", count_after_time(&log, "  eval time")?);
            let [first_token, _] = of_request(0, logged("prompt eval time =")?, 0.0);
            vec![first_token, OwnCount { key, ..in_steps("decode", logged("  eval time =")?) }]
        }
        Counter::LlamaResponses => {
            let times = printed.responses.iter().enumerate().map(|(index, response)| {
                let time = |key| anyhow::Ok(number(&response["timings"], key)? * MS);
                Ok(of_request(index, time("prompt_ms")?, time("predicted_ms")?))
            });
            times.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()
        }
        Counter::LlamaBenchJson => {
            let tests: Vec<Value> = serde_json::from_str(&printed.stdout)?;
            let times = tests.iter().map(|test| {
                let samples = test["samples_ns"].as_array().into_iter().flatten();
                let phase = if test["n_gen"] == 0 { "prefill" } else { "decode" };
                in_steps(phase, samples.filter_map(Value::as_f64).sum())
            });
            times.collect()
        }
        Counter::OllamaResponse => {
            let response = printed.responses.first().context("ollama gave no response")?;
            // Its steps are seen only as ggml's graphs, and its own times include building them.
            let [prompt_ns, answer_ns] =
                ["prompt_eval_duration", "eval_duration"].map(|key| number(response, key));
            of_request(0, prompt_ns?, answer_ns?).into()
        }
        Counter::WhisperLog => {
            let decoding =
                logged("decode time =")? + logged("batchd time =")? + logged("prompt time =")?;
            vec![in_steps("audio-encode", logged("encode time =")?), in_steps("decode", decoding)]
        }
        Counter::DiffusionLog => vec![
            in_steps("text-encode", logged("get_learned_condition completed, taking")?),
            in_steps("denoise", logged("sampling completed, taking")?),
            in_steps("image-decode", logged("decode_first_stage completed, taking")?),
        ],
    })
}

/// To within 5%.
fn in_steps(phase: &str, time_ns: f64) -> OwnCount {
    let count = time_ns as u64;
    OwnCount { slack: count / 20, ..own(phase, STEPS, count) }
}

fn of_request(index: usize, prompt_ns: f64, answer_ns: f64) -> [OwnCount; 2] {
    [(FIRST_TOKEN, prompt_ns), (ANSWER, answer_ns)].map(|(key, time_ns)| OwnCount {
        phase: None,
        request: Some(index),
        key: key.to_owned(),
        ..in_steps("", time_ns)
    })
}

fn number(object: &Value, key: &str) -> Result<f64> {
    object[key].as_f64().with_context(|| format!("{object} has no {key}"))
}

/// From `LABEL 66.85 ms` or `LABEL 1.20s`.
fn time_after(log: &str, label: &str) -> Result<f64> {
    let time = || {
        let (number, _) = log.split_once(label)?.1.split_once('s')?;
        let (number, unit) = number.strip_suffix('m').map_or((number, 1e9), |number| (number, MS));
        Some(number.trim().parse::<f64>().ok()? * unit)
    };
    time().with_context(|| format!("the engine printed no `{}`", label.trim()))
}
