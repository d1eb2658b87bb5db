//! Engines that are driven from Python, by the scripts in `xtask/python/engines`.

use crate::{
    engines::{Engine, ONNX_GENAI, ONNX_RUNTIME, PYTORCH},
    field::{
        own_counts::Counter,
        row::{Driver, Row, User},
    },
};

const TEXT_PHASES: &[&str] = &["startup", "load", "prefill", "decode"];
const NO_PREPACKING: &str = "session.disable_prepacking";

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(float32().with_advice_taken("transformers in bfloat16", |row| Row {
        command: row.command.replace("float32", "auto"),
        use_all_weights: &["decode"],
        ..row
    }));
    rows.push(without_markers(float32(), "transformers in float32, without markers"));
    rows.push(whole_onnx());
    rows.extend(external_onnx().with_advice_taken("The same without prepacking", |row| {
        row.with_arguments("--no-prepacking")
    }));
    rows.push(genai());
    rows.extend(probed_genai().with_advice_taken("The same without prepacking", |row| {
        row.with_arguments("--no-prepacking")
    }));
    rows
}

pub fn python(name: &str, engine: &'static Engine, engine_name: &'static str) -> Row {
    Row {
        name: name.to_owned(),
        engine,
        follows_releases: true,
        engine_name,
        situation: "",
        user: User::Root,
        options: "",
        command: String::new(),
        driver: Driver::None,
        counter: Counter::None,
        phase_source: "markers",
        phases: TEXT_PHASES,
        use_all_weights: &[],
        findings: &[("weights-copied", NO_PREPACKING)],
        forbidden_findings: &["healthy", "sparse-access"],
        // These are llama.cpp's.
        forbidden_advice: &["--no-mmap", "-dio", "--no-repack", "--load-mode"],
        checks_memory: false,
    }
}

fn without_markers(row: Row, situation: &'static str) -> Row {
    let command = format!("{} --no-markers", row.command);
    Row {
        phase_source: "none",
        phases: &["startup"],
        ..row.variant("unmarked", situation, command)
    }
}

fn float32() -> Row {
    Row {
        options: "--cold",
        situation: "transformers in float32",
        command: "python transformers_text.py smollm2-135m float32".to_owned(),
        counter: Counter::ConvertedBytes,
        findings: &[("weights-copied", r#"dtype="auto""#)],
        ..python("pytorch", &PYTORCH, "pytorch")
    }
}

fn external_onnx() -> Row {
    Row {
        situation: "all-MiniLM-L6-v2 with external data",
        command: "python onnx_embed.py minilm/external.onnx".to_owned(),
        phases: &["startup", "load", "embed"],
        ..python("onnxruntime-external", &ONNX_RUNTIME, "onnxruntime")
    }
}

fn whole_onnx() -> Row {
    Row {
        name: "onnxruntime-whole".to_owned(),
        situation: "all-MiniLM-L6-v2 in one file",
        command: "python onnx_embed.py minilm/whole.onnx".to_owned(),
        findings: &[("not-mapped", "external data")],
        ..external_onnx()
    }
}

fn genai() -> Row {
    Row {
        situation: "GenAI",
        command: "python genai_text.py smollm2-135m-genai".to_owned(),
        ..python("onnxruntime-genai", &ONNX_GENAI, "onnxruntime")
    }
}

fn probed_genai() -> Row {
    let row = genai().with_arguments("--no-markers");
    Row {
        name: "onnxruntime-genai-probed".to_owned(),
        situation: "GenAI, without markers",
        counter: Counter::OwnLines,
        phase_source: "uprobes",
        ..row
    }
}
