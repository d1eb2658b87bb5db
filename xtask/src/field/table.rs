//! The situations that faultscope must be right about.

use super::own_counts::Counter;
use crate::engines::{
    Engine, LLAMA_2024, LLAMA_9222, LLAMA_TODAY, OLLAMA, STABLE_DIFFUSION, WHISPER,
};

const TEXT: &str = "-m smollm2-135m-q8_0.gguf -c 1024 -t 2";
const ANSWER: &str = "-p 'The three longest rivers of Europe are' -n 16 --temp 0 --ignore-eos";
const PICTURE: &str = "-m smolvlm-256m-f16.gguf --mmproj smolvlm-256m-mmproj-1-layer.gguf \
                       --image shape.png -p Shape? -n 4 -c 512 -t 2 --temp 0";
const SPEECH: &str = "whisper-cli -m whisper-tiny.bin -f speech.wav -t 2 -bs 1 -nf -ac 256";
const DRAWING: &str = "sd-cli -m sd15-seeded -p 'a lighthouse' --steps 2 -t 2 -W 64 -H 64";

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

/// What makes the engine work.
#[derive(Clone, Copy)]
pub enum Driver {
    /// The command ends by itself.
    None,
    /// This many requests to llama-server, at once.
    LlamaRequests(usize),
    OllamaRequest,
}

#[derive(Clone)]
pub struct Row {
    /// Also names its stored trace.
    pub name: String,
    pub engine: &'static Engine,
    /// False for a build that is kept because it is old.
    pub follows_releases: bool,
    /// What the report must call the engine.
    pub engine_name: &'static str,
    /// For docs/engines.md.
    pub situation: &'static str,
    pub user: User,
    /// The options of `faultscope trace`.
    pub options: &'static str,
    pub command: String,
    pub driver: Driver,
    pub counter: Counter,
    pub phase_source: &'static str,
    /// The phases that the report must have, in order. `idle` may come anywhere.
    pub phases: &'static [&'static str],
    /// The phase whose working set must be that of the weights, as the file's header gives them.
    pub uses_all_weights: Option<&'static str>,
    /// Each must be given, with advice that holds the text beside it.
    pub findings: &'static [(&'static str, &'static str)],
    pub forbidden_findings: &'static [&'static str],
    /// No advice may hold any of these.
    pub forbidden_advice: &'static [&'static str],
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (build, engine) in [("today", &LLAMA_TODAY), ("9222", &LLAMA_9222)] {
        for row in
            [completion, cli, server, concurrent, picture].map(|row| row(llama(build, engine)))
        {
            rows.extend([as_ordinary_user(&row), row].into_iter().rev());
        }
    }
    let today = || llama("today", &LLAMA_TODAY);
    let by_ggml = [ollama(), whisper(), stable_diffusion()];
    rows.extend([
        bench(today()),
        thrashing(today()),
        under_perf(today()),
        by_output(today()),
        llama_2024(),
    ]);
    rows.extend(
        by_ggml.into_iter().flat_map(|row| [as_ordinary_user(&row), row].into_iter().rev()),
    );
    rows
}

/// What the rows of llama.cpp have in common.
fn llama(build: &str, engine: &'static Engine) -> Row {
    Row {
        name: format!("llama-{build}"),
        engine,
        follows_releases: build == "today",
        engine_name: "llama.cpp",
        situation: "",
        user: User::Root,
        options: "",
        command: String::new(),
        driver: Driver::None,
        counter: Counter::LlamaContextLog,
        phase_source: "uprobes",
        phases: &["startup", "load", "warmup", "prefill", "decode"],
        uses_all_weights: Some("decode"),
        findings: &[("healthy", "")],
        forbidden_findings: &["phases-missing", "slow-load"],
        forbidden_advice: &[],
    }
}

fn named(row: Row, suffix: &str, situation: &'static str, command: String) -> Row {
    Row { name: format!("{}-{suffix}", row.name), situation, command, ..row }
}

fn as_ordinary_user(row: &Row) -> Row {
    Row {
        name: format!("{}-user", row.name),
        user: User::Ordinary,
        phase_source: "breakpoints",
        ..row.clone()
    }
}

fn completion(row: Row) -> Row {
    named(
        row,
        "completion",
        "`llama-completion`",
        format!("llama-completion {TEXT} {ANSWER} -no-cnv"),
    )
}

/// At this verbosity, its built-in server logs the counts.
fn cli(row: Row) -> Row {
    let row = named(row, "cli", "`llama-cli -st`", format!("llama-cli {TEXT} {ANSWER} -st -lv 3"));
    Row { counter: Counter::LlamaSlotLog, ..row }
}

fn server(row: Row) -> Row {
    let command = format!("llama-server {TEXT} --host 127.0.0.1 --port {{port}}");
    let row = named(row, "server", "`llama-server`, one request", command);
    Row { driver: Driver::LlamaRequests(1), counter: Counter::LlamaResponses, ..row }
}

fn concurrent(row: Row) -> Row {
    let name = format!("{}-concurrent", row.name);
    let situation = "`llama-server`, two requests at once";
    Row { name, situation, driver: Driver::LlamaRequests(2), ..server(row) }
}

fn picture(row: Row) -> Row {
    Row {
        counter: Counter::LlamaPictureLog,
        phases: &["startup", "load", "warmup", "prefill", "image-encode", "decode"],
        uses_all_weights: None,
        findings: &[],
        ..named(
            row,
            "picture",
            "`llama-mtmd-cli`, a picture",
            format!("llama-mtmd-cli {PICTURE} -v"),
        )
    }
}

fn bench(row: Row) -> Row {
    let command =
        "llama-bench -m smollm2-135m-q8_0.gguf -t 2 -p 600 -b 256 -n 8 -r 2 --no-warmup -o json";
    Row {
        counter: Counter::LlamaBenchJson,
        phases: &["startup", "load", "prefill", "decode"],
        ..named(row, "bench", "`llama-bench --no-warmup`", command.to_owned())
    }
}

fn thrashing(row: Row) -> Row {
    let command =
        format!("llama-completion {TEXT} -p 'Once upon' -n 6 --temp 0 --ignore-eos -no-cnv");
    Row {
        options: "--memory-limit 80%",
        uses_all_weights: None,
        findings: &[("thrashing", "--pin auto")],
        forbidden_findings: &["phases-missing", "healthy"],
        ..named(row, "limited", "`llama-completion`, in 80% of the model's size", command)
    }
}

fn under_perf(row: Row) -> Row {
    let name = format!("{}-perf", row.name);
    Row { name, situation: "`llama-cli -st`, without BPF", options: "--backend perf", ..cli(row) }
}

fn by_output(row: Row) -> Row {
    Row {
        name: format!("{}-output", row.name),
        situation: "`llama-completion`, without perf events",
        user: User::Ordinary,
        options: "--backend proc",
        counter: Counter::None,
        phase_source: "output",
        phases: &["startup", "load", "generate"],
        uses_all_weights: None,
        ..completion(row)
    }
}

/// llama.cpp was linked statically then, and `llama-cli` was what `llama-completion` is now.
fn llama_2024() -> Row {
    named(
        llama("2024", &LLAMA_2024),
        "cli",
        "`llama-cli` of August 2024",
        format!("llama-cli {TEXT} {ANSWER}"),
    )
}

/// An engine that reads its weights into the heap.
fn reader(
    name: &'static str,
    engine: &'static Engine,
    situation: &'static str,
    command: &str,
) -> Row {
    Row {
        name: name.replace('.', "-"),
        engine_name: name,
        situation,
        command: command.to_owned(),
        uses_all_weights: None,
        findings: &[("not-mapped", "")],
        forbidden_findings: &["phases-missing", "healthy"],
        ..llama("today", engine)
    }
}

fn ollama() -> Row {
    Row {
        driver: Driver::OllamaRequest,
        counter: Counter::OllamaResponse,
        phases: &["startup", "load", "prefill", "decode"],
        ..reader("ollama", &OLLAMA, "`ollama serve`, one request", "ollama serve")
    }
}

fn whisper() -> Row {
    Row {
        counter: Counter::WhisperLog,
        phases: &["startup", "load", "audio-encode", "decode"],
        ..reader("whisper.cpp", &WHISPER, "`whisper-cli`", SPEECH)
    }
}

fn stable_diffusion() -> Row {
    Row {
        counter: Counter::DiffusionLog,
        phases: &["startup", "load", "text-encode", "denoise", "image-decode"],
        ..reader(
            "stable-diffusion.cpp",
            &STABLE_DIFFUSION,
            "`sd-cli`, on generated weights",
            DRAWING,
        )
    }
}
