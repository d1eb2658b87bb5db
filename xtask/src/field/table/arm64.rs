//! Debian's arm64 builds, under emulation. That is slow, so they are given little to do.

use super::ggml;
use crate::{
    engines::Engine,
    field::{letters, own_counts::Counter, row::Row},
};

const LLAMA_16K_PAGES: Engine = Engine::Arm64 { package: "llama.cpp-tools", kernel: "6.12" };
const LLAMA: Engine = Engine::Arm64 { package: "llama.cpp-tools", kernel: "5.10" };
const WHISPER: Engine = Engine::Arm64 { package: "whisper.cpp-tools", kernel: "6.1" };

const COMPLETION: &str = "llama-completion -c 256 -t 1 --temp 0 --ignore-eos -no-cnv";
const SPEECH: &str = "whisper-cli -m whisper-tiny.bin -f speech.wav -t 1 -bs 1 -nf -ac 256";

pub fn rows() -> Vec<Row> {
    let mut rows =
        Vec::from_iter([repacked(), experts()].into_iter().flat_map(Row::for_both_users));
    rows.extend([whisper(), paged()]);
    rows
}

/// Emulated loading is slow, and the report may say so.
fn llama(engine: &'static Engine) -> Row {
    Row { forbidden_findings: &["phases-missing"], ..ggml::llama("arm64", engine) }
}

/// At this verbosity it logs the size of each buffer.
fn repacked() -> Row {
    let prompt = "'The three longest rivers of Europe are'";
    Row {
        counter: Counter::LlamaBufferLog,
        findings: &[("weights-copied", "--no-repack")],
        ..llama(&LLAMA_16K_PAGES).variant(
            "repacked",
            "`llama-completion`, Q4_0, on an emulated Linux 6.12 with 16 KiB pages",
            format!("{COMPLETION} -m smollm2-135m-q4_0.gguf -p {prompt} -n 5 -v"),
        )
    }
}

fn whisper() -> Row {
    Row {
        name: "whisper-arm64".to_owned(),
        engine: &WHISPER,
        situation: "`whisper-cli`, stripped, on an emulated Linux 6.1",
        command: SPEECH.to_owned(),
        ..ggml::whisper()
    }
}

fn experts() -> Row {
    let (model, prompt, tokens) = (letters::MODEL, letters::PROMPT, letters::ANSWER.len());
    Row {
        options: "--experts",
        findings: &[],
        use_all_weights: &[],
        ..llama(&LLAMA).variant(
            "experts",
            "`--experts`, on generated weights with known routes, on an emulated Linux 5.10",
            format!("{COMPLETION} -m {model} -p {prompt} -n {tokens} --no-repack"),
        )
    }
}

fn paged() -> Row {
    Row {
        name: "llama-arm64-paged".to_owned(),
        situation: "The same with `--pin auto`, in 80% of the model's size",
        options: "--memory-limit 80% --pin auto",
        ..experts()
    }
}
