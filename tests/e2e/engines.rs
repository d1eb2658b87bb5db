//! Unmodified llama.cpp and whisper.cpp on real models, against their own figures.

use std::path::PathBuf;

use crate::{backends::as_nobody, support::*};

const LLAMA_OPTIONS: &str = "-n 16 -c 512 -t 2 -no-cnv --temp 0 --ignore-eos";
const PROMPT: &str = "The three longest rivers of Europe, from east to west, are";

/// A path in xtask's cache of models and tools.
pub fn cached(name: &str) -> PathBuf {
    let cache = std::env::var_os("FAULTSCOPE_DEV_CACHE").expect("run this with `cargo xtask test`");
    PathBuf::from(cache).join(name).canonicalize().expect("run `cargo xtask models`")
}

fn llama(options: &str, engine_options: &str) -> Report {
    llama_in(&Scratch::new(), options, engine_options)
}

pub fn llama_in(scratch: &Scratch, options: &str, engine_options: &str) -> Report {
    llama_on("smollm2-135m-q8_0.gguf", scratch, options, engine_options)
}

pub fn llama_on(model: &str, scratch: &Scratch, options: &str, engine_options: &str) -> Report {
    let mut tracer = scratch.tracer(options);
    tracer.arg("--").arg(cached("engines/bin/llama-completion")).args(["-p", PROMPT]);
    tracer.arg("-m").arg(cached(&format!("models/{model}")));
    scratch.traced(tracer.args(words(LLAMA_OPTIONS)).args(words(engine_options)))
}

/// From a line such as `prompt eval time = 66.85 ms / 8 tokens`.
fn own_count(report: &Report, label: &str) -> u64 {
    let line = report.stderr.lines().find(|line| line.contains(label)).unwrap();
    words(line.split_once(" ms /").unwrap().1)[0].parse().unwrap()
}

fn assert_tokens_are_llamas_own(report: &Report) {
    assert_eq!(report.phase("prefill")["tokens"], own_count(report, "prompt eval time"));
    assert_eq!(report.phase("decode")["tokens"], own_count(report, "  eval time"));
}

/// This model's output layer is its embedding table, so every token reads every tensor.
fn weight_bytes(report: &Report) -> u64 {
    items(&report.total()["tensors"]).iter().map(|tensor| number(&tensor["size_bytes"])).sum()
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_cold_then_warm() {
    let cold = llama("--cold", "");
    assert_eq!(cold.working_phases()[..5], ["startup", "load", "warmup", "prefill", "decode"]);
    assert_tokens_are_llamas_own(&cold);
    assert_within(
        2.0,
        &cold.phase("load")["loaded_bytes"],
        number(&cold.json["files"][0]["size_bytes"]),
    );
    assert_eq!(cold.phase("load")["pattern"], "sequential");
    assert_eq!(cold.json["files"][0]["access"], "mmap");

    let warm = llama("", "--no-warmup");
    assert_eq!(warm.working_phases()[..4], ["startup", "load", "prefill", "decode"]);
    assert_tokens_are_llamas_own(&warm);
    assert_within(2.0, &warm.phase("decode")["working_set_bytes"], weight_bytes(&warm));
    assert_eq!(warm.phase("decode")["pattern"], "resident");
    assert_eq!(warm.stdout, cold.stdout);
    // The lints run beside the tests, and the kernel may then leave both threads on one CPU.
    let has_waited = number(&warm.total()["cpu_wait_ns"]) >= 200_000_000;
    let ids = warm.finding_ids();
    assert!(ids == ["healthy"] || (has_waited && ids == ["cpu-starved"]), "{ids:?}");
}

#[test]
#[ignore = "needs cargo xtask test"]
fn llama_f5e6915_with_root_and_without() {
    let scratch = Scratch::new();
    let built =
        std::env::var_os("FAULTSCOPE_TEST_LLAMA").expect("run this with `cargo xtask test`");
    run(scratch.command("cp").arg("-R").arg(built).arg("llama"));
    std::fs::copy(cached("models/smollm2-135m-q8_0.gguf"), scratch.path("model")).unwrap();
    std::os::unix::fs::chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    let arguments =
        format!("trace --json run.json -- llama/llama-completion -m model {LLAMA_OPTIONS}");
    let tracers = [
        (scratch.faultscope(&arguments), "uprobes"),
        (as_nobody(&scratch, &arguments), "breakpoints"),
    ];
    for (mut tracer, source) in tracers {
        let report = scratch.traced(tracer.args(["-p", PROMPT]));
        for output in ["faultscope.trace", "run.json"] {
            std::fs::remove_file(scratch.path(output)).unwrap();
        }
        assert_eq!(report.json["engine"], "llama.cpp");
        assert_eq!(report.json["phase_source"], source);
        assert_eq!(report.working_phases(), ["startup", "load", "warmup", "prefill", "decode"]);
        assert_tokens_are_llamas_own(&report);
        assert_within(2.0, &report.phase("decode")["working_set_bytes"], weight_bytes(&report));
    }
    let report = scratch.traced(&mut scratch.tracer(&format!(
        "--backend proc -- llama/llama-completion -m model -p Once {LLAMA_OPTIONS}"
    )));
    assert_eq!(report.working_phases(), ["startup", "load", "generate"]);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_short_of_memory() {
    // Caches the engine's libraries outside the limit, so that the model is all that is read.
    llama("", "-n 1");
    let report = llama("--cold --memory-limit 80%", "");
    assert_tokens_are_llamas_own(&report);
    assert_eq!(report.phase("decode")["pattern"], "loop");
    assert_within(5.0, &report.phase("decode")["working_set_bytes"], weight_bytes(&report));
    assert_within(
        5.0,
        &report.total()["loaded_bytes"],
        number(&report.total()["rusage"]["read_bytes"]),
    );
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_without_its_mapping() {
    for (option, access) in [("--no-mmap", "read"), ("-dio", "direct")] {
        let report = llama("--cold", option);
        assert_eq!(report.json["files"][0]["access"], access);
        assert_within(
            3.0,
            &report.phase("load")["loaded_bytes"],
            number(&report.json["files"][0]["size_bytes"]),
        );
        assert_eq!(report.phase("decode")["working_set_bytes"], 0);
        assert_within(
            5.0,
            &report.phase("decode")["copied_working_set_bytes"],
            weight_bytes(&report),
        );
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_with_a_vision_encoder() {
    let scratch = Scratch::new();
    let mut tracer = scratch.tracer("--cold --");
    tracer
        .arg(cached("engines/bin/llama-mtmd-cli"))
        .args(words("-p Shape? -n 4 -c 512 -t 2 --temp 0"));
    for (option, file) in [
        ("-m", "smolvlm-256m-f16.gguf"),
        ("--mmproj", "smolvlm-256m-mmproj-1-layer.gguf"),
        ("--image", "shape.png"),
    ] {
        tracer.arg(option).arg(cached(&format!("models/{file}")));
    }
    let report = scratch.traced(&mut tracer);
    let files = items(&report.json["files"]);
    assert_eq!(files.iter().map(|file| &file["access"]).collect::<Vec<_>>(), ["mmap", "read"]);
    assert_within(
        2.0,
        &report.phase("load")["loaded_bytes"],
        files.iter().map(|file| number(&file["size_bytes"])).sum(),
    );
    // The picture is encoded as one tile and one overview, of 64 embeddings each.
    assert_eq!(report.phase("image-encode")["steps"], 2);
    assert_eq!(report.steps("prefill").iter().filter(|step| step["tokens"] == 64).count(), 2);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn whisper_reads_its_model() {
    let scratch = Scratch::new();
    let mut tracer = scratch.tracer("--cold --");
    tracer
        .arg(cached("engines/bin/whisper-cli"))
        .args(["-t", "2", "-m"])
        .arg(cached("models/whisper-tiny.bin"));
    let report = scratch.traced(tracer.arg("-f").arg(cached("models/speech.wav")));
    assert!(report.stdout.contains("Paris"), "{}", report.stdout);
    assert_eq!(report.working_phases()[..4], ["startup", "load", "audio-encode", "decode"]);
    assert_eq!(report.json["files"][0]["access"], "read");
    assert_eq!(report.phase("load")["loaded_bytes"], report.json["files"][0]["size_bytes"]);
    assert_eq!(report.phase("audio-encode")["steps"], own_count(&report, "encode time"));
    let decoded =
        ["decode time", "batchd time", "prompt time"].map(|label| own_count(&report, label));
    // whisper.cpp prints 1 for a kind of call that it never made.
    assert!(
        (decoded.iter().sum::<u64>() - 2..=decoded.iter().sum())
            .contains(&number(&report.phase("decode")["tokens"]))
    );
    assert!(report.stderr.contains("read, not mapped"));
}
