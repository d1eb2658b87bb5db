//! The built-in loader under the profiler: it must use its weights where they are mapped.

use std::{ffi::OsStr, fs, process::Stdio};

use serde_json::Value;

use crate::{engines::cached, support::*};

/// Traces a workload, cold, and returns the report and the highest `RssAnon` that was polled.
fn trace(workload: &str, model: &str, options: &[&OsStr]) -> (Report, u64) {
    let scratch = Scratch::new();
    let mut tracer = scratch.tracer("--cold -- sh -c");
    tracer
        .arg(r#"echo $$; exec "$0" "$@""#)
        .arg(program("faultscope"))
        .args(["run", workload, "--model"]);
    let (tracer, pid) = start(tracer.arg(cached(model)).args(options).stderr(Stdio::piped()));
    let mut anonymous_bytes = 0;
    while let Some(kibibytes) = status_field(pid.trim().parse().unwrap(), "RssAnon") {
        anonymous_bytes = anonymous_bytes.max(words(&kibibytes)[0].parse::<u64>().unwrap() << 10);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let report = scratch.finish(tracer);
    assert_eq!(
        (report.status, &report.json["lost_events"]),
        (Some(0), &0.into()),
        "{}",
        report.stderr
    );
    assert!(items(&report.json["files"]).iter().all(|file| file["access"] == "mmap"));
    (report, anonymous_bytes)
}

fn bytes_of(report: &Report, wanted: impl Fn(&str, &str) -> bool) -> u64 {
    let is_wanted = |tensor: &&Value| {
        let file = &report.json["files"][number(&tensor["file"]) as usize];
        wanted(file["path"].as_str().unwrap(), tensor["name"].as_str().unwrap())
    };
    items(&report.total()["tensors"])
        .iter()
        .filter(is_wanted)
        .map(|tensor| number(&tensor["size_bytes"]))
        .sum()
}

/// The phase must use all the tensors that it `needs`, but may use only part of lookup `tables`.
#[track_caller]
fn assert_uses(report: &Report, phase: &str, needs: impl Fn(&str, &str) -> bool, tables: &[&str]) {
    let is_table = |name: &str| tables.iter().any(|table| name.contains(table));
    let needed = bytes_of(report, |file, name| needs(file, name) && !is_table(name));
    let looked_up = bytes_of(report, |file, name| needs(file, name) && is_table(name));
    let used = number(&report.phase(phase)["working_set_bytes"]);
    let allowed = needed * 95 / 100..=needed * 105 / 100 + looked_up;
    assert!(allowed.contains(&used), "{phase} used {used} bytes, not {allowed:?}");
}

/// The heap must be under half the weights' size, which any copy of them would exceed.
fn assert_no_copy(report: &Report, anonymous_bytes: u64) {
    assert!(
        anonymous_bytes > 0 && anonymous_bytes < bytes_of(report, |_, _| true) / 2,
        "{anonymous_bytes}"
    );
}

fn options(text: &str) -> Vec<&OsStr> {
    words(text).into_iter().map(OsStr::new).collect()
}

#[test]
#[ignore = "needs cargo xtask models"]
fn text_in_place() {
    let (report, anonymous_bytes) =
        trace("text", "models/smollm2-135m-q8_0.gguf", &options("-n 9 --ignore-eos"));
    assert_eq!(report.phase_names(), ["startup", "load", "prefill", "decode", "idle"]);
    assert_eq!(report.phase("decode")["tokens"], 8);
    for phase in ["prefill", "decode"] {
        assert_uses(&report, phase, |_, _| true, &[]);
    }
    assert_no_copy(&report, anonymous_bytes);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn vision_in_place() {
    let picture = cached("models/shape.png");
    let options = [&options("-n 4 --ignore-eos --image")[..], &[picture.as_os_str()]].concat();
    let (report, anonymous_bytes) = trace("vision", "models/smolvlm-256m", &options);
    let sees = |name: &str| name.contains("vision_model") || name.contains("connector");
    assert_uses(&report, "image-encode", |_, name| sees(name), &[]);
    for phase in ["prefill", "decode"] {
        assert_uses(&report, phase, |_, name| !sees(name), &["embed_tokens"]);
    }
    assert_no_copy(&report, anonymous_bytes);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn audio_in_place() {
    let speech = cached("models/speech.wav");
    let (report, anonymous_bytes) = trace(
        "audio",
        "models/whisper-tiny",
        &["--advise=random".as_ref(), "--audio".as_ref(), speech.as_os_str()],
    );
    assert_uses(&report, "audio-encode", |_, name| name.starts_with("model.encoder."), &[]);
    assert_uses(
        &report,
        "decode",
        |_, name| name.starts_with("model.decoder."),
        &["embed_positions"],
    );
    assert_no_copy(&report, anonymous_bytes);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn image_of_generated_weights_in_place() {
    let (report, anonymous_bytes) =
        trace("image", "models/sd15-seeded", &options("--size 64 --steps 1"));
    assert_uses(
        &report,
        "text-encode",
        |file, _| file.contains("/text_encoder/"),
        &["token_embedding"],
    );
    assert_uses(&report, "denoise", |file, _| file.contains("/unet/"), &[]);
    let decodes = |name: &str| name.starts_with("decoder.") || name.starts_with("post_quant");
    assert_uses(&report, "image-decode", |file, name| file.contains("/vae/") && decodes(name), &[]);
    assert_no_copy(&report, anonymous_bytes);
}

#[test]
fn the_demo_shows_cold_warm_and_limited() {
    let scratch = Scratch::new();
    let output = scratch.output("demo --dir .");
    assert!(output.status.success(), "{}", text(&output.stderr));
    let shown = text(&output.stdout);
    assert!(shown.contains("generated weights") && shown.contains("re-read"), "{shown}");
    let size = fs::metadata(scratch.path("generated-weights.gguf")).unwrap().len();
    let [cold, warm, limited] = ["cold", "warm", "limited"].map(|name| {
        assert!(shown.lines().any(|line| line.starts_with(name)), "{shown}");
        scratch.replay(&format!("{name}.trace"))
    });
    assert_within(2.0, &cold.total()["loaded_bytes"], size);
    assert_eq!(warm.total()["pattern"], "resident");
    assert!(number(&limited.phase("decode")["reloaded_bytes"]) > 8 * size / 4);
}
