//! Each finding that a run here can provoke, beside a run that must not.

use crate::{backends, support::*};

const THREE_TOKENS: &str = "phase:decode step:1 scan:0:64 step:1 scan:0:64 step:1 scan:0:64";

#[track_caller]
fn assert_finds(scratch: &Scratch, options: &str, actions: &str, id: &str) -> Report {
    let report = scratch.trace(options, &format!("phase:load open:model {actions}"));
    assert_eq!(report.finding_ids(), [id], "{actions}");
    assert!(report.stderr.contains(&format!("\n{id}: ")));
    report
}

#[test]
fn thrashing_needs_a_model_that_does_not_fit() {
    let (scratch, actions) = (Scratch::with_model(64), format!("populate {THREE_TOKENS}"));
    let short = assert_finds(&scratch, "--model model --memory-limit 50%", &actions, "thrashing");
    let each = number(&short.json["findings"][0]["evidence"]["reloaded_bytes_per_token"]);
    assert!(each >= 32 * MIB && each == number(&short.phase("decode")["reloaded_bytes"]) / 3);
    let ample = assert_finds(&scratch, "--model model --memory-limit 150%", &actions, "healthy");
    assert_eq!(ample.json["findings"][0]["evidence"]["cached_bytes"], 64 * MIB);
}

#[test]
fn idle_weights_are_held_twice_only_beside_a_copy() {
    let scratch = Scratch::with_model(64);
    let load = "map scan:0:64";
    assert_finds(
        &scratch,
        "",
        &format!("{load} allocate:48 phase:decode step:1 scan:0:16"),
        "weights-held-twice",
    );
    assert_finds(
        &scratch,
        "",
        &format!("{load} phase:encode scan:16:24 phase:decode step:1 scan:0:16"),
        "resident-unused",
    );
    assert_finds(&scratch, "", &format!("{load} allocate:48 {THREE_TOKENS}"), "healthy");
}

#[test]
fn reading_a_header_is_not_copying_a_model() {
    let scratch = Scratch::with_model(64);
    assert_finds(&scratch, "", "read", "not-mapped");
    assert_finds(&scratch, "", &format!("read-part:0:1 map {THREE_TOKENS}"), "healthy");
}

#[test]
fn scattered_faults_are_sparse_only_with_readahead() {
    let scratch = Scratch::with_model(256);
    assert_finds(
        &scratch,
        "--cold --model model",
        "map phase:decode scatter:100:1",
        "sparse-access",
    );
    assert_finds(
        &scratch,
        "--cold --model model",
        "map no-readahead phase:decode scatter:100:1",
        "healthy",
    );
}

#[test]
fn a_slow_load_is_split_into_its_causes() {
    let scratch = Scratch::with_model(64);
    let report = assert_finds(
        &scratch,
        "--cold --model model",
        &format!("populate sleep-ms:3500 {THREE_TOKENS}"),
        "slow-load",
    );
    let evidence = &report.json["findings"][0]["evidence"];
    assert_eq!(evidence["storage_ns"], report.phase("load")["stall_ns"]);
    assert!(number(&evidence["other_ns"]) >= 3_000_000_000);
}

#[test]
fn a_lock_fails_for_an_ordinary_user_and_not_for_root() {
    let (scratch, actions) = (Scratch::with_model(64), format!("map try-lock:64 {THREE_TOKENS}"));
    assert_finds(&scratch, "", &actions, "healthy");
    let mut tracer = backends::as_nobody(&scratch, "trace --json user.json -o user.trace -- sh -c");
    run(tracer.arg(format!("ulimit -l 64; exec ./known-access open:model {actions}")));
    let finding = &scratch.json("user.json")["findings"][0];
    assert_eq!(finding["id"], "mlock-failed");
    assert_eq!(
        finding["evidence"],
        serde_json::json!({ "asked_bytes": 64 * MIB, "limit_bytes": 65536, "locked_bytes": 0 })
    );
}

#[test]
fn only_a_kill_for_memory_is_called_one() {
    let scratch = Scratch::with_model(4);
    let ended_by = |options: &str, script: &str| {
        let mut tracer = scratch.tracer(&format!("{options} --model model -- sh -c"));
        scratch.report(&tracer.arg(script).arg(program("known-access")).output().unwrap())
    };
    let killed =
        ended_by("--memory-limit 48M", r#"exec "$0" open:model map phase:prefill allocate:256"#);
    assert_eq!(killed.finding_ids(), ["killed"]);
    assert!(killed.stderr.contains("for memory in prefill"));
    assert_eq!(ended_by("", "kill -KILL $$").finding_ids(), ["inconclusive"]);
}
