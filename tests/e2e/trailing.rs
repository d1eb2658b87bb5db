//! What an ordinary user gets once ptrace has detached, or in a child that it never attached to.

use std::os::unix::fs::chown;

use crate::{
    backends::{as_nobody, with_little_locked_memory},
    support::*,
};

/// faultscope detaches from a target that sleeps for this long.
const DETACH: &str = "sleep-ms:900";

fn trace(mebibytes: u64, options: &str, command: &str) -> Report {
    let scratch = Scratch::with_model(mebibytes);
    chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    let arguments = format!("trace --json run.json {options} -- {command}");
    scratch.traced(with_little_locked_memory(&mut as_nobody(&scratch, &arguments)))
}

#[test]
fn later_requests_keep_their_phases_and_tokens() {
    let request = |prompt| format!("decode:{prompt} decode:1 decode:1");
    let actions = format!(
        "./known-engine load-model open:model populate step-ms:300 {} {DETACH} {} thread sleep-ms:300 {}",
        request(5),
        request(7),
        request(9)
    );
    let report = trace(4, "", &actions);
    assert_eq!(report.per_request("prompt_tokens"), [5, 7, 9]);
    assert_eq!(report.per_request("generated_tokens"), [3, 3, 3]);
    assert!(report.json["files"][0]["copied_bytes"] == 0 && !report.warns_of("--ptrace"));
}

#[test]
fn a_working_set_is_whole_between_markers_and_a_lower_bound_at_an_unmap() {
    let actions = format!(
        "./known-access open:model map no-readahead {DETACH} phase:first scan:0:2 phase:last scan:2:12 {DETACH} unmap"
    );
    let report = trace(16, "--cold --model model", &actions);
    for (phase, mebibytes, is_floor) in [("first", 2, false), ("last", 12, true)] {
        assert_within(2.0, &report.phase(phase)["working_set_bytes"], mebibytes * MIB);
        assert_eq!(report.phase(phase)["working_set_method"]["bound"] == "lower", is_floor);
    }
    assert!(report.json["memory_breakdown"]["unmeasured"]["mapped_idle_bytes"].is_string());
}

#[test]
fn weights_that_are_mapped_between_two_regular_readings_count_for_the_peak() {
    // Before Linux 6.2 a thread's last faults are not counted until it unmaps something.
    let scan = "scan:0:34 drop:32:2";
    let actions = format!(
        "./known-access open:model map {DETACH} sleep-ms:200 {scan} sleep-ms:500 unmap sleep-ms:100"
    );
    let report = trace(34, "--model model", &actions);
    assert!(number(&report.total()["memory"]["file_bytes"]) >= 32 * MIB, "{}", report.total());
}

#[test]
fn under_pressure_the_faults_make_up_for_the_last_sample() {
    let actions = format!("open:model map {DETACH} phase:use scan:0:96 scan:0:96");
    let report =
        Scratch::with_model(96).trace("--backend perf --memory-limit 48M --model model", &actions);
    assert_within(2.0, &report.phase("use")["working_set_bytes"], 96 * MIB);
    assert_eq!(report.phase("use")["working_set_method"]["bound"], "upper");
}

#[test]
fn a_model_that_a_child_maps_later_has_its_faults_and_no_claim_about_copies() {
    let actions = format!(
        "./known-access {DETACH} fork exec open:model map no-readahead scatter:300:4 {DETACH}"
    );
    let report = trace(32, "--cold --model model", &actions);
    assert_eq!(report.total()["major_faults"], 300);
    assert!(report.json["files"][0]["copied_bytes"].is_null() && report.warns_of("--ptrace"));
}

#[test]
fn a_read_after_detaching_is_unmeasured_without_the_ptrace_option() {
    let actions = format!("./known-access {DETACH} phase:load open:model read phase:use");
    let unseen = trace(32, "--cold --model model", &actions);
    for key in ["stall_ns", "working_set_bytes", "copied_bytes"] {
        assert!(unseen.phase("load")[key].is_null(), "{key}");
    }
    assert!(unseen.warns_of("--ptrace"));
    let seen = trace(32, "--ptrace --cold --model model", &actions);
    assert_within(1.0, &seen.phase("load")["working_set_bytes"], 32 * MIB);
}
