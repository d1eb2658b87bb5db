//! Weights copied into the heap, found by each method: reads, inference and probes.

use serde_json::Value;

use crate::support::*;

const USE_80: &str = "phase:decode step:1 use-copy:0:80";

#[track_caller]
fn assert_copies_96_and_uses_80(report: &Report, method: &str) {
    let file = &report.json["files"][0];
    assert_within(5.0, &file["copied_bytes"], 96 * MIB);
    assert_eq!(file["copied_method"]["method"], method);
    assert_within(5.0, &report.phase("decode")["copied_working_set_bytes"], 80 * MIB);
    assert_within(5.0, &report.json["memory_breakdown"]["copied_bytes"], 96 * MIB);
}

#[test]
fn a_reads_destination_is_a_copy_even_if_it_is_freed_before_the_end() {
    let actions = format!("phase:load open:model read-copy:8:96 allocate:40 {USE_80} free-copy");
    let report = Scratch::with_model(128).trace("", &actions);
    assert_copies_96_and_uses_80(&report, "read");
    assert_eq!(report.phase("decode")["working_set_bytes"], 0);
    let copied = |name| &named(&report.total()["tensors"], name)["copied_bytes"];
    assert_eq!([copied("blk.7.weight"), copied("blk.8.weight")], [&Value::Null, &MIB.into()]);
    assert_within(5.0, &report.json["memory_breakdown"]["other_heap_bytes"], 40 * MIB);
}

#[test]
fn a_copy_out_of_a_mapping_is_inferred_with_markers_or_none() {
    let (scratch, load) = (Scratch::with_model(128), "open:model map copy:0:96 unmap close");
    let marked = scratch.trace("", &format!("phase:load {load} {USE_80}"));
    assert_copies_96_and_uses_80(&marked, "inferred");
    let unmarked = scratch.trace("", &format!("{load} use-copy:0:80"));
    assert_within(5.0, &unmarked.json["files"][0]["copied_bytes"], 96 * MIB);
    for report in [marked, unmarked] {
        assert_eq!(report.finding_ids(), ["weights-copied"]);
        assert!(!report.json["findings"][0]["advice"].as_str().unwrap().contains("--"));
    }
}

#[test]
fn a_heap_that_only_grows_is_no_copy() {
    let scratch = Scratch::with_model(128);
    for (load, work) in [("map scan:0:128", "scan:0:128"), ("populate", "scan:0:16")] {
        let report =
            scratch.trace("", &format!("phase:load open:model {load} heap:96 {USE_80} {work}"));
        assert_eq!(report.json["files"][0]["copied_bytes"], 0, "{load}");
        assert_eq!(report.phase("decode")["copied_working_set_bytes"], 0);
    }
}

#[test]
fn a_copying_function_tells_the_heap_from_a_device() {
    let scratch = Scratch::with_model(128);
    let trace = |actions: &str| {
        scratch.trace_engine("", &format!("load-model open:model populate {actions}"))
    };
    let repacked = trace("repack:8:96 process:1 use-copy:0:80 scan:104:24 process:1");
    assert_copies_96_and_uses_80(&repacked, "recipe");
    assert!(repacked.json["findings"][0]["advice"].as_str().unwrap().contains("--no-repack"));
    let uploaded = trace("upload:8:96 process:1");
    let file = &uploaded.json["files"][0];
    assert_eq!(["device_bytes", "copied_bytes"].map(|key| number(&file[key])), [96 * MIB, 0]);
    assert_eq!(uploaded.finding_ids(), ["gpu-offload"]);
}

#[test]
fn a_brief_peak_in_load_counts_for_fit_and_for_the_gates() {
    let scratch = Scratch::with_model(8);
    let record = |name: &str, peak: &str| {
        let actions = format!("phase:load open:model {peak} map phase:decode step:1 scan:0:8");
        scratch.trace(&format!("-o {name}"), &actions)
    };
    record("small", "");
    let memory = &record("large", "churn:64").json["memory_breakdown"];
    assert_eq!(memory["peak_heap_phase"], "load");
    assert_within(15.0, &memory["peak_heap_bytes"], 64 * MIB);
    scratch.printed("fit large --no-calibrate --json fit.json");
    let needed = number(&scratch.json("fit.json")["ram_needed_bytes"]);
    assert!((64 * MIB..74 * MIB).contains(&needed), "{needed}");

    scratch.printed("budget small -o budget.toml");
    for gate in ["--budget budget.toml", "--baseline small"] {
        let output = scratch.output(&format!("check large {gate}"));
        assert!(text(&output.stdout).contains("FAIL load memory.anonymous_bytes"), "{output:?}");
    }
    scratch.printed("check large --baseline small --tolerance memory.anonymous_bytes=off");
    let diff = scratch.printed("diff small large");
    assert!(diff.contains("memory.anonymous_bytes") && !diff.contains("+0%"), "{diff}");

    let verify = "fit small --no-calibrate --at 32M --verify --";
    let mut larger = scratch.faultscope(verify);
    let output = larger.arg(program("known-access")).arg("churn:64").output().unwrap();
    assert!(text(&output.stdout).starts_with("It needs more than 32 MiB"), "{output:?}");
}
