//! llama.cpp, and the other engines that compute with ggml.

use crate::{
    engines::{Engine, LLAMA_2024, LLAMA_9222, LLAMA_F5E6915, OLLAMA, STABLE_DIFFUSION, WHISPER},
    field::{
        own_counts::Counter,
        row::{Driver, Row, User, long_prompt},
    },
};

const TEXT: &str = "-m smollm2-135m-q8_0.gguf -c 1024 -t 2";
const PICTURE: &str = "-m smolvlm-256m-f16.gguf --mmproj smolvlm-256m-mmproj-1-layer.gguf \
                       --image shape.png -p Shape? -n 4 -c 512 -t 2 --temp 0";
const SPEECH: &str = "whisper-cli -m whisper-tiny.bin -f speech.wav -t 2 -bs 1 -nf -ac 256";
const DRAWING: &str = "sd-cli -m sd15-seeded -p 'a lighthouse' --steps 2 -t 2 -W 64 -H 64";

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    let f5e6915 = || Row { follows_releases: true, ..llama("f5e6915", &LLAMA_F5E6915) };
    for build in [f5e6915(), llama("9222", &LLAMA_9222)] {
        for row in [completion, cli, server, concurrent, picture] {
            rows.extend(row(build.clone()).for_both_users());
        }
    }
    rows.extend(
        [bench, thrashing, under_perf, by_output, unasked, evicted, crowded]
            .map(|row| row(f5e6915())),
    );
    let [repacked, repacked_as_user] = repacked(f5e6915()).for_both_users();
    // An inferred copy shares its heap with buffers, so the report only bounds its use.
    rows.push(Row { use_all_weights: &[], ..repacked_as_user });
    rows.extend(
        repacked.with_advice_taken("The same with `--no-repack`", |row| {
            row.with_arguments("--no-repack")
        }),
    );
    rows.extend(read(f5e6915()).with_advice_taken("The same, mapped", |row| Row {
        command: row.command.replace("--load-mode none", "--load-mode mmap --no-repack"),
        ..row
    }));
    rows.push(llama_2024());
    let [ollama, ollama_as_user] = ollama().for_both_users();
    rows.push(ollama_as_user);
    rows.extend(ollama.with_advice_taken("The same with `use_mmap`", |row| Row {
        driver: Driver::OllamaRequest(r#","use_mmap":true"#),
        ..row
    }));
    rows.extend([whisper(), stable_diffusion()].into_iter().flat_map(Row::for_both_users));
    rows
}

fn answer() -> String {
    format!(
        "-p '{}' -n 48 --temp 0 --ignore-eos",
        long_prompt("The three longest rivers of Europe")
    )
}

/// What the rows of llama.cpp have in common.
pub fn llama(build: &str, engine: &'static Engine) -> Row {
    Row {
        name: format!("llama-{build}"),
        engine,
        follows_releases: false,
        engine_name: "llama.cpp",
        situation: "",
        user: User::Root,
        options: "",
        command: String::new(),
        driver: Driver::None,
        counter: Counter::LlamaContextLog,
        phase_source: "uprobes",
        phases: &["startup", "load", "warmup", "prefill", "decode"],
        use_all_weights: &["decode"],
        findings: &[("healthy", "")],
        forbidden_findings: &["phases-missing", "slow-load"],
        forbidden_advice: &[],
        checks_memory: false,
    }
}

fn completion(row: Row) -> Row {
    row.variant(
        "completion",
        "`llama-completion`",
        format!("llama-completion {TEXT} {} -no-cnv", answer()),
    )
}

/// At this verbosity, its built-in server logs the counts.
fn cli(row: Row) -> Row {
    let row =
        row.variant("cli", "`llama-cli -st`", format!("llama-cli {TEXT} {} -st -lv 3", answer()));
    Row { counter: Counter::LlamaSlotLog, ..row }
}

fn server(row: Row) -> Row {
    let command = format!("llama-server {TEXT} --host 127.0.0.1 --port {{port}}");
    let row = row.variant("server", "`llama-server`, one request", command);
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
        use_all_weights: &[],
        findings: &[],
        ..row.variant(
            "picture",
            "`llama-mtmd-cli`, a picture",
            format!("llama-mtmd-cli {PICTURE} -v"),
        )
    }
}

fn bench(row: Row) -> Row {
    let command =
        "llama-bench -m smollm2-135m-q8_0.gguf -t 2 -p 600 -b 256 -n 64 -r 2 --no-warmup -o json";
    Row {
        counter: Counter::LlamaBenchJson,
        phases: &["startup", "load", "prefill", "decode"],
        ..row.variant("bench", "`llama-bench --no-warmup`", command.to_owned())
    }
}

fn thrashing(row: Row) -> Row {
    let command =
        format!("llama-completion {TEXT} -p 'Once upon' -n 6 --temp 0 --ignore-eos -no-cnv");
    Row {
        options: "--memory-limit 80%",
        use_all_weights: &[],
        findings: &[("thrashing", "--pin auto")],
        forbidden_findings: &["phases-missing", "healthy"],
        ..row.variant("limited", "`llama-completion`, in 80% of the model's size", command)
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
        use_all_weights: &[],
        ..completion(row)
    }
}

fn unasked(row: Row) -> Row {
    Row {
        name: format!("{}-unasked", row.name),
        situation: "`llama-server`, no request",
        driver: Driver::LlamaRequests(0),
        counter: Counter::None,
        phases: &["startup", "load", "warmup"],
        use_all_weights: &[],
        findings: &[("inconclusive", "Send it a request")],
        ..server(row)
    }
}

fn evicted(row: Row) -> Row {
    Row {
        name: format!("{}-evicted", row.name),
        situation: "`llama-server`, evicted before the second of three requests",
        driver: Driver::LlamaEviction,
        findings: &[("evicted", "faultscope pin")],
        forbidden_findings: &["thrashing", "healthy"],
        ..server(row)
    }
}

fn crowded(row: Row) -> Row {
    Row {
        name: format!("{}-crowded", row.name),
        situation: "`llama-completion`, beside busy processes",
        driver: Driver::Crowded,
        findings: &[("cpu-starved", "-t")],
        ..completion(row)
    }
}

/// At this verbosity it logs the size of each buffer.
fn repacked(row: Row) -> Row {
    let command =
        format!("llama-completion {} {} -no-cnv -v", TEXT.replace("q8_0", "q4_0"), answer());
    Row {
        counter: Counter::LlamaBufferLog,
        findings: &[("weights-copied", "--no-repack")],
        ..row.variant("repacked", "`llama-completion`, Q4_0", command)
    }
}

fn read(row: Row) -> Row {
    Row {
        name: format!("{}-read", row.name),
        situation: "`llama-completion --load-mode none`, Q4_0",
        findings: &[("not-mapped", "--load-mode mmap --no-repack")],
        ..repacked(row).with_arguments("--load-mode none")
    }
}

/// In August 2024 llama.cpp was linked statically, and `llama-completion` was called `llama-cli`.
fn llama_2024() -> Row {
    llama("2024", &LLAMA_2024).variant(
        "cli",
        "`llama-cli` of August 2024",
        format!("llama-cli {TEXT} {}", answer()),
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
        use_all_weights: &[],
        findings: &[("not-mapped", "")],
        forbidden_findings: &["phases-missing", "healthy"],
        forbidden_advice: &["--"],
        follows_releases: true,
        ..llama(name, engine)
    }
}

fn ollama() -> Row {
    Row {
        driver: Driver::OllamaRequest(""),
        use_all_weights: &["decode"],
        findings: &[("not-mapped", "use_mmap")],
        counter: Counter::OllamaResponse,
        phases: &["startup", "load", "prefill", "decode"],
        ..reader("ollama", &OLLAMA, "`ollama serve`, one request", "ollama serve")
    }
}

pub fn whisper() -> Row {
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
