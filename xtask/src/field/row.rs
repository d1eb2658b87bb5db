//! One situation, and what its report must say.

use serde::{Deserialize, Deserializer, de::Error};

use super::own_counts::Counter;
use crate::{
    android,
    engines::{self, Engine},
};

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum User {
    Root,
    Ordinary,
}

/// What happens around the engine while it is traced.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    /// The command ends by itself.
    None,
    /// The command is killed for memory.
    Killed,
    /// The command ends by itself, while other processes spin on every CPU.
    Crowded,
    /// This many requests to llama-server, at once.
    LlamaRequests(usize),
    /// Three requests to llama-server in turn, with the model evicted before the second.
    LlamaEviction,
    /// Two requests to llama-server, each followed by a pause. Brief ones have four tokens each way.
    LlamaPauses { is_brief: bool },
    /// This many requests to llama-server in turn. Each prompt begins in its own way, or all are alike.
    LlamaSeries { count: usize, are_alike: bool, answer_tokens: u32 },
    /// This many requests for an embedding, in turn.
    LlamaEmbeddings(usize),
    /// Four requests to ollama in turn, with these lengths of context.
    OllamaContexts([u32; 4]),
    /// Two requests to ollama at once.
    OllamaPair,
    /// One request to ollama, with these extra options as members of a JSON object.
    OllamaRequest(String),
}

/// A prompt of about 300 tokens. An engine's own time for a prompt includes a few milliseconds
/// outside any step, such as sampling, which would be over 5% of a short one.
pub fn long_prompt(opening: &str) -> String {
    opening.to_owned() + &" and the river ran on past the old mill".repeat(32)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    /// Also names its stored trace.
    #[serde(skip)]
    pub name: String,
    #[serde(deserialize_with = "engine_named")]
    pub engine: &'static Engine,
    /// Whether `--newest` applies. If not, the row always runs the pinned release.
    pub follows_releases: bool,
    /// What the report must call the engine, if it `is_recognised`.
    pub engine_name: String,
    pub is_recognised: bool,
    /// For docs/internals/field.md.
    pub situation: String,
    pub user: User,
    /// The options of `faultscope trace`.
    pub options: String,
    pub command: String,
    pub driver: Driver,
    pub counter: Counter,
    pub phase_source: String,
    /// The phases that the report must have, in order. `idle` may come anywhere.
    pub phases: Vec<String>,
    /// The phases whose working sets, mapped and copied, must add up to the weights, as the file's
    /// header gives them.
    pub use_all_weights: Vec<String>,
    /// The id of each finding that the report must have, and a text that its message or advice must contain.
    pub findings: Vec<(String, String)>,
    /// Whether the first of those must come first.
    pub ranks_findings: bool,
    pub forbidden_findings: Vec<String>,
    /// The share of the working time that the time account may leave unexplained.
    pub most_unexplained: f64,
    /// No advice may contain any of these.
    pub forbidden_advice: Vec<String>,
    /// Whether the report's memory must add up to the kernel's figure, and the engine must run in
    /// the RAM that `fit` gives.
    pub checks_memory: bool,
}

fn engine_named<'de, D: Deserializer<'de>>(from: D) -> Result<&'static Engine, D::Error> {
    Ok(match String::deserialize(from)?.as_str() {
        "llama-f5e6915" => &engines::LLAMA_F5E6915,
        "llama-stripped" => &engines::LLAMA_STRIPPED,
        "llama-9222" => &engines::LLAMA_9222,
        "llama-2024" => &engines::LLAMA_2024,
        "ollama" => &engines::OLLAMA,
        "whisper" => &engines::WHISPER,
        "stable-diffusion" => &engines::STABLE_DIFFUSION,
        "pytorch" => &engines::PYTORCH,
        "onnx-runtime" => &engines::ONNX_RUNTIME,
        "onnx-genai" => &engines::ONNX_GENAI,
        "executorch" => &engines::EXECUTORCH,
        "litert" => &engines::LITERT,
        "litert-lm" => &engines::LITERT_LM,
        "litert-lm-18" => &engines::LITERT_LM_18,
        "mnn" => &engines::MNN,
        "llama-rn" => &Engine::Android(&android::LLAMA_RN),
        "runanywhere" => &Engine::Android(&android::RUNANYWHERE),
        "whisper-rn" => &Engine::Android(&android::WHISPER_RN),
        "llama-arm64-5.10" => &Engine::Arm64 { package: "llama.cpp-tools", kernel: "5.10" },
        "llama-arm64-6.12" => &Engine::Arm64 { package: "llama.cpp-tools", kernel: "6.12" },
        "whisper-arm64-6.1" => &Engine::Arm64 { package: "whisper.cpp-tools", kernel: "6.1" },
        name => return Err(D::Error::custom(format!("there is no engine `{name}`"))),
    })
}
