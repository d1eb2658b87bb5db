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
    assert!(short.stderr.contains("The weights do not fit"));
    assert!(each >= 32 * MIB && each == number(&short.phase("decode")["reloaded_bytes"]) / 3);
    let ample = assert_finds(&scratch, "--model model --memory-limit 150%", &actions, "healthy");
    assert_eq!(ample.json["findings"][0]["evidence"]["cached_bytes"], 64 * MIB);
}

#[test]
fn idle_weights_are_held_twice_only_beside_a_copy() {
    let scratch = Scratch::with_model(64);
    let load = "map scan:0:64";
    let decode = "phase:decode step:1 scan:0:16 use-copy:0:48";
    let copied =
        scratch.trace("", &format!("phase:load open:model map scan:0:16 copy:16:48 {decode}"));
    assert_eq!(copied.finding_ids(), ["weights-copied", "weights-held-twice"]);
    // A heap of the same size and use, but allocated after the scan, as a KV cache is.
    assert_finds(&scratch, "", &format!("{load} heap:48 {decode}"), "resident-unused");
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
        "map no-readahead phase:decode scatter:800:1",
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
    assert_eq!(evidence["storage_ns"], report.phase("load")["time_account"]["storage_ns"]);
    assert!(number(&evidence["storage_ns"]) > number(&report.phase("load")["stall_ns"]) / 2);
    assert!(number(&evidence["other_ns"]) >= 3_000_000_000);
    let message = report.json["findings"][0]["message"].as_str().unwrap();
    assert!(message.ends_with("s unexplained."), "a sleep is not the engine's own work: {message}");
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

#[test]
fn many_small_refused_locks_add_up() {
    let scratch = Scratch::with_model(64);
    let first_finding = |locks: &str| {
        let mut tracer =
            backends::as_nobody(&scratch, "trace --json user.json -o user.trace -- sh -c");
        run(tracer.arg(format!(
            "ulimit -l 64; exec ./known-access open:model map {locks} {THREE_TOKENS}"
        )));
        scratch.json("user.json")["findings"][0].clone()
    };
    let many = first_finding("try-locks:100:512");
    assert_eq!(many["id"], "mlock-failed");
    assert_eq!(["asked_bytes", "calls"].map(|key| number(&many["evidence"][key])), [50 * MIB, 100]);
    assert_ne!(first_finding("try-locks:1:512")["id"], "mlock-failed");
}

#[test]
fn a_scattered_load_is_not_sparse_if_the_work_uses_it() {
    let actions = "map scatter:100:1 phase:decode scan:0:256";
    let report = Scratch::with_model(256)
        .trace("--cold --model model", &format!("phase:load open:model {actions}"));
    assert_eq!(report.phase("load")["pattern"], "random");
    assert!(!report.finding_ids().contains(&"sparse-access"));
}

#[test]
fn a_heap_that_pushes_the_weights_out_is_named() {
    let scratch = Scratch::with_model(64);
    let steps = "step:1 allocate:8 scan:0:64 ".repeat(9);
    let report = scratch.trace(
        "--model model --memory-limit 112M",
        &format!("open:model populate phase:decode {steps}"),
    );
    let finding = &report.json["findings"][0];
    assert_eq!(finding["id"], "thrashing");
    assert_within(5.0, &finding["evidence"]["heap_growth_bytes"], 72 * MIB);
    assert!(report.stderr.contains("The heap grew") && !report.stderr.contains("do not fit"));
}

#[test]
fn a_packed_file_is_reported_when_it_is_written_and_not_when_it_is_reused() {
    let (scratch, actions) = (Scratch::with_model(64), format!("map pack:64 {THREE_TOKENS}"));
    let first = assert_finds(&scratch, "--model model", &actions, "cache-rebuilt");
    let evidence = &first.json["findings"][0]["evidence"];
    assert_eq!(evidence["written_bytes"], 64 * MIB);
    assert!(
        (1..number(&first.phase("load")["duration_ns"]))
            .contains(&number(&evidence["duration_ns"]))
    );
    assert_finds(&scratch, "", &actions, "healthy");
}

#[track_caller]
fn assert_cpu_time_is_the_kernels(report: &Report) {
    let usage = &report.total()["rusage"];
    let used_ns = number(&usage["user_ns"]) + number(&usage["system_ns"]);
    assert_within(10.0, &report.total()["cpu_ns"], used_ns);
}

#[test]
fn threads_that_end_with_their_process_keep_their_cpu_time() {
    let actions = "open:model map phase:decode step:1 scan:0:4 spinners:16 sleep-ms:1500";
    assert_cpu_time_is_the_kernels(&Scratch::with_model(4).trace("", actions));
}

#[test]
fn a_failure_leads_though_no_model_was_reached() {
    let scratch = Scratch::with_model(4);
    for options in ["-- false", "--model model -- false"] {
        let report = scratch.report(&scratch.tracer(options).output().unwrap());
        let finding = &report.json["findings"][0];
        assert!(finding["message"].as_str().unwrap().contains("failed with status 1"));
        assert_eq!(finding["advice"], "Read its own messages.");
    }
}

#[test]
fn threads_without_a_cpu_are_starved() {
    let scratch = Scratch::with_model(4);
    let threads = 8 * std::thread::available_parallelism().unwrap().get();
    let work = "map phase:decode step:1 scan:0:4";
    let crowded =
        assert_finds(&scratch, "", &format!("{work} crowd-ms:{threads}:1500"), "cpu-starved");
    assert_cpu_time_is_the_kernels(&crowded);
    assert_finds(&scratch, "", &format!("{work} crowd-ms:1:300"), "healthy");
}

#[test]
fn a_run_that_shows_no_use_of_its_weights_is_inconclusive() {
    let scratch = Scratch::with_model(64);
    assert_finds(&scratch, "", "populate sleep-ms:300", "inconclusive");
    assert_finds(&scratch, "", "populate scan:0:64", "healthy");
    let sent = assert_finds(&scratch, "--cold --model model", "send phase:decode", "inconclusive");
    assert!(sent.phase("load")["stall_ns"].is_null() && sent.total()["stall_ns"].is_null());
}
