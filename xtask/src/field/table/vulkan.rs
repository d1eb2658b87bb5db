//! llama.cpp on Vulkan. The driver is lavapipe, which computes on the CPU and takes a second or more
//! for each token, so the rows have few.

use super::ggml::llama;
use crate::{
    engines::LLAMA_9222,
    field::{
        own_counts::Counter,
        row::{Driver, Row, long_prompt},
    },
};

/// ggml ignores a software device unless it is selected explicitly.
const ON_LAVAPIPE: &str = "env GGML_VK_VISIBLE_DEVICES=0";
/// A long prompt would otherwise go to the device even with no layer there, and take minutes.
const MODEL: &str = "-m smollm2-135m-q8_0.gguf -c 512 -t 2 --no-op-offload";
const PROMPT: &str = "The three longest rivers";
const OFFLOADED: &[(&str, &str)] = &[("gpu-offload", "")];
const WRONG_ON_A_GPU: &[&str] = &[
    "healthy",
    "inconclusive",
    "phases-missing",
    "cpu-starved",
    "slow-load",
    "not-mapped",
    "weights-copied",
    "weights-held-twice",
    "resident-unused",
    "sparse-access",
    "thrashing",
    "evicted",
    "cache-hides-memory",
];

pub fn rows() -> Vec<Row> {
    let all = one_shot("all", 99, "Vulkan, all layers");
    let [all, all_as_user] = Row { findings: &[("gpu-offload", "-dio")], ..all }.for_both_users();
    let direct = Row {
        name: format!("{}-advised", all.name),
        situation: "The same with `-dio`",
        findings: OFFLOADED,
        forbidden_advice: &["-dio", "direct I/O"],
        checks_memory: false,
        ..all.clone().with_arguments("-dio")
    };
    vec![
        Row { checks_memory: false, ..all_as_user },
        all,
        direct,
        one_shot("some", 16, "Vulkan, 16 layers"),
        one_shot("none", 0, "Vulkan, no layer"),
        server("all", 99, "Vulkan, all layers, a server with pauses"),
        server("some", 16, "Vulkan, 16 layers, a server with pauses"),
        server("none", 0, "Vulkan, no layer, a server with pauses"),
    ]
}

fn one_shot(name: &str, layers: u32, situation: &'static str) -> Row {
    // On the CPU, a run needs more tokens to last long enough for its memory to be read.
    let (prompt, tokens) = match layers {
        0 => (long_prompt(PROMPT), 128),
        _ => (PROMPT.to_owned(), 4),
    };
    let command = format!(
        "{ON_LAVAPIPE} llama-completion {MODEL} -ngl {layers} -p '{prompt}' -n {tokens} --temp 0 \
         --ignore-eos -no-cnv"
    );
    let row = llama("vulkan", &LLAMA_9222).variant(name, situation, command);
    let row = Row { checks_memory: true, ..row };
    match layers {
        0 => Row { forbidden_findings: &["gpu-offload"], ..row },
        _ => Row {
            use_all_weights: &[],
            findings: OFFLOADED,
            forbidden_findings: WRONG_ON_A_GPU,
            ..row
        },
    }
}

fn server(name: &str, layers: u32, situation: &'static str) -> Row {
    Row {
        command: format!(
            "{ON_LAVAPIPE} llama-server {MODEL} -ngl {layers} --host 127.0.0.1 --port {{port}}"
        ),
        driver: Driver::LlamaPauses { is_brief: layers > 0 },
        counter: Counter::LlamaResponses,
        ..one_shot(&format!("{name}-server"), layers, situation)
    }
}
