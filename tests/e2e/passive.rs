//! `--passive`, which never stops or ptraces the target.

use std::{io::Write, process::Stdio};

use crate::support::*;

#[test]
fn the_faults_of_new_threads_and_children_are_all_counted() {
    let scratch = Scratch::with_model(32);
    // The pauses give faultscope the moment that it needs to find a new mapping.
    let actions =
        "sleep-ms:300 fork open:model map no-readahead sleep-ms:600 scatter:800:8 sleep-ms:600";
    let report = scratch.trace("--backend ebpf --passive --cold --model model", actions);
    assert_eq!(report.total()["major_faults"], 800);
    assert_eq!(report.total()["loaded_bytes"], 800 * page_size());
    assert_eq!(report.total()["held_ns"], 0);
    assert_eq!(report.total()["working_set_method"]["bound"], "lower");
    assert!(report.json["files"][0]["copied_bytes"].is_null() && report.warns_of("--passive"));
}

#[test]
fn an_engine_has_its_phases_and_tokens_and_no_tracer() {
    let scratch = Scratch::with_model(4);
    // On arm64 the batch is behind a pointer, which is valid only until the step returns.
    let step_ms = if cfg!(target_arch = "aarch64") { 2000 } else { 0 };
    let actions = format!(
        "open:model populate step-ms:{step_ms} say:ready wait decode:9 sleep-ms:300 decode:1 \
         decode:1 process:1 sleep-ms:300"
    );
    let (mut server, _) = scratch.start("known-engine", &actions);
    let mut tracer = scratch.tracer(&format!("--backend ebpf --passive --pid {}", server.id()));
    let tracer = tracer.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the trace appears", || scratch.path("faultscope.trace").exists());
    assert_eq!(status_field(server.id(), "TracerPid").unwrap(), "0");
    writeln!(server.stdin.as_mut().unwrap()).unwrap();
    assert!(server.wait().unwrap().success());
    let report = scratch.finish(tracer);
    assert_eq!(["prefill", "decode"].map(|name| number(&report.phase(name)["tokens"])), [9, 3]);
}

#[test]
fn what_would_stop_the_target_is_refused_by_name() {
    for option in ["--backend perf", "--working-set pages", "--phase-source breakpoints"] {
        let output =
            Scratch::new().tracer(&format!("--passive {option} -- true")).output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(text(&output.stderr).contains("the target; "), "{output:?}");
    }
}
