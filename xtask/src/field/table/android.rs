//! Android's own builds. A shim on glibc stands in for bionic, and a small C program for the app.

use super::ggml;
use crate::{
    android::{LLAMA_RN, RUNANYWHERE, WHISPER_RN},
    engines::Engine,
    field::row::Row,
};

pub fn rows() -> Vec<Row> {
    const ON_SHIM: &str = "Its x86-64 Android library, on the shim";
    // With the defaults of its release, llama.cpp reads its model instead of mapping it.
    let llama_rn = Row {
        findings: &[("not-mapped", "--load-mode mmap")],
        forbidden_findings: &["phases-missing", "healthy"],
        ..llama("llama-rn", &Engine::Android(&LLAMA_RN), ON_SHIM, 16)
    };
    let mut rows = Vec::from(llama_rn.for_both_users());
    rows.push(llama("runanywhere", &Engine::Android(&RUNANYWHERE), ON_SHIM, 16));
    rows.push(Row {
        name: "android-whisper-rn-run".to_owned(),
        engine: &Engine::Android(&WHISPER_RN),
        situation: "Its sources, built for glibc and not stripped",
        command: "whisper-rn whisper-tiny.bin speech.wav".to_owned(),
        ..ggml::whisper()
    });
    rows
}

fn llama(name: &str, engine: &'static Engine, situation: &'static str, tokens: u32) -> Row {
    Row {
        name: format!("android-{name}-run"),
        situation,
        command: format!("{name} smollm2-135m-q8_0.gguf {tokens}"),
        phases: &["startup", "load", "prefill", "decode"],
        follows_releases: true,
        ..ggml::llama(name, engine)
    }
}
