//! Finding model files, and naming their parts.

use std::fs;

use crate::support::*;

#[test]
fn several_models_are_found_whatever_their_names() {
    let scratch = Scratch::new();
    write_gguf(&scratch.path("sha256-blob"), 4);
    write_safetensors(&scratch.path("weights"), 6);
    write_filled(&scratch.path("net.ONNX"), b"", 3);
    write_filled(&scratch.path("data.bin"), b"", 8);
    let actions =
        "open:sha256-blob populate open:data.bin read open:weights read open:net.ONNX read";
    let report = scratch.trace("--memory-limit 1G", actions);
    assert_eq!(report.file_names(), ["sha256-blob", "weights", "net.ONNX"]);
    let loaded: Vec<_> =
        items(&report.total()["files"]).iter().map(|file| number(&file["loaded_bytes"])).collect();
    assert_eq!(loaded, [4 * MIB, 6 * MIB, 3 * MIB], "from the first byte");
    let tensors = &report.total()["tensors"];
    assert_eq!(named(tensors, "layers.5.weight")["layer"], 5);
    assert_eq!(named(tensors, "blk.2.weight")["type"], "F32");
    assert_eq!(named(tensors, "[2 MiB, 3 MiB)")["loaded_bytes"], MIB);
}

#[test]
fn the_model_option_takes_any_file_and_excludes_the_rest() {
    let scratch = Scratch::with_model(4);
    write_filled(&scratch.path("data"), b"", 8);
    let report = scratch.trace("--cold --model data", "open:model read open:data read");
    assert_eq!(report.file_names(), ["data"]);
    assert_eq!(report.total()["loaded_bytes"], 8 * MIB);
}

#[test]
fn a_percentage_limit_counts_every_part_of_a_split_model() {
    let scratch = Scratch::new();
    write_gguf(&scratch.path("m-00001-of-00002.gguf"), 12);
    write_gguf(&scratch.path("m-00002-of-00002.gguf"), 20);
    let script = "cat m-00001-of-00002.gguf m-00002-of-00002.gguf | wc -c";
    let report = scratch.traced(
        scratch
            .tracer("--cold --memory-limit 200% -- sh -c")
            .args([script, "--model=m-00001-of-00002.gguf"]),
    );
    assert_eq!(report.json["memory_limit_bytes"], 64 * MIB);
    assert_eq!(report.file_names().len(), 2);
    assert_eq!(report.total()["loaded_bytes"], 32 * MIB);
}

#[test]
fn an_inherited_descriptor_is_followed() {
    let scratch = Scratch::with_model(4);
    let mut tracer = scratch.tracer("-- md5sum");
    let report = scratch.traced(tracer.stdin(fs::File::open(scratch.path("model")).unwrap()));
    assert_eq!(report.total()["working_set_bytes"], 4 * MIB);
}

#[test]
fn a_bad_header_costs_only_the_tensor_names() {
    let scratch = Scratch::with_model(8);
    fs::copy(scratch.path("model"), scratch.path("cut")).unwrap();
    fs::File::options().write(true).open(scratch.path("cut")).unwrap().set_len(4 * MIB).unwrap();
    write_filled(&scratch.path("false"), &[&b"GGUF\x03\0\0\0"[..], &[0xff; 16]].concat(), 4);
    for name in ["cut", "false"] {
        let report = scratch.trace("--memory-limit 1G", &format!("open:{name} populate"));
        assert_eq!(report.stderr.matches("offset range").count(), 1, "{}", report.stderr);
        assert_eq!(report.total()["loaded_bytes"], 4 * MIB);
        assert_eq!(report.total()["tensors"][0]["name"], "[0 B, 1 MiB)");
    }
}

#[test]
fn cold_evicts_the_model_alone_and_says_what_stayed() {
    let scratch = Scratch::with_model(8);
    write_gguf(&scratch.path("other"), 8);
    let (mut holder, _) = scratch.start("known-access", "open:model populate say:ready wait");
    assert!(
        scratch.trace("--cold --model model", "open:model read").warns_of("8 MiB stayed cached")
    );
    holder.wait().unwrap();
    assert_eq!(scratch.trace("", "open:other read").total()["loaded_bytes"], 0);
}

#[test]
fn with_no_model_the_measures_are_null() {
    let report = Scratch::new().trace("", "say:nothing");
    assert!(report.total()["loaded_bytes"].is_null() && report.warns_of("--model"));
    assert!(number(&report.total()["other_minor_faults"]) > 0);
}

#[test]
fn reads_that_no_model_explains_are_warned_of() {
    let scratch = Scratch::with_model(2);
    write_filled(&scratch.path("other"), &[], 96);
    let trace =
        |actions: &str| scratch.trace("--model model", &format!("open:model read {actions}"));
    assert!(trace("open:other read-direct").warns_of("more for the target than was loaded"));
    assert!(!trace("").warns_of("more for the target"));
}
