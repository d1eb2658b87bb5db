//! Recipes on the known engine, by each way of probing. Its tokens are known from its arguments.

use std::{fs, os::unix::fs::chown, process::Stdio, time::Duration};

use crate::{
    backends::{as_nobody, with_little_locked_memory},
    support::*,
};

/// Loads on one thread and infers on another, as llama-cli does. A warm-up, a prompt around a
/// picture, and then a second request that arrives while the first is being answered.
const SERVER: &str = "load-model open:model populate process:2 clear-cache thread \
                      process:7 encode-image process-image:5 process:1 process:1:300 \
                      process:1:1 scan:0:8 process:0:1 sleep-ms:20";
const RENAMED: &str =
    "load-model open:model populate renamed-step:9 renamed-step:1 scan:0:4 renamed-step:1";
const FIVE_LINES: &str = "[[recipe]]
engine = \"llama.cpp\"
symbols = \"llama_advance\"
step = \"decode\"
tokens = \"arg1\"
";

fn tokens(report: &Report, phases: [&str; 2]) -> [u64; 2] {
    phases.map(|name| number(&report.phase(name)["tokens"]))
}

fn assert_is_the_servers(report: &Report, source: &str) {
    assert_eq!(
        (&report.json["engine"], &report.json["phase_source"]),
        (&"llama.cpp".into(), &source.into())
    );
    assert_eq!(
        report.working_phases(),
        ["startup", "load", "warmup", "prefill", "image-encode", "decode"]
    );
    assert_eq!(tokens(report, ["prefill", "decode"]), [7 + 5 + 300, 1 + 1 + 2 + 1]);
    assert_eq!(report.phase("image-encode")["steps"], 1);
    assert_eq!(report.total()["tokens"], 2 + 312 + 5);
    assert_within(2.0, &report.phase("decode")["working_set_bytes"], 8 * MIB);
}

#[test]
fn a_servers_batches_are_divided_by_sequence_on_whichever_thread() {
    let scratch = Scratch::with_model(16);
    for (backend, source) in [("ebpf", "uprobes"), ("ebpf", "breakpoints"), ("perf", "uprobes")] {
        let options = format!("--backend {backend} --phase-source {source}");
        assert_is_the_servers(&scratch.trace_engine(&options, SERVER), source);
    }
}

#[test]
fn a_thread_is_not_stopped_at_each_barrier_of_its_steps_and_its_unmap_is_still_seen() {
    let actions = "load-model open:model populate compute:8:500 unmap";
    for source in ["uprobes", "breakpoints"] {
        let options = format!("--ptrace --backend perf --phase-source {source}");
        let report = Scratch::with_model(16).trace_engine(&options, actions);
        let stops: u64 = report.stdout.trim().parse().unwrap();
        assert!(stops < 500, "{source}: {stops} stops, of 8000 if each call made two");
        let decode = report.phase("decode");
        assert_eq!(decode["tokens"], 8);
        assert_within(2.0, &decode["working_set_bytes"], 8 * MIB);
    }
}

#[test]
fn an_unmap_straight_after_a_step_is_sampled_first() {
    let actions = "load-model open:model populate process:1 scan:0:8 process:1 unmap";
    for _ in 0..5 {
        let options = "--ptrace --backend perf --phase-source breakpoints";
        let report = Scratch::with_model(16).trace_engine(options, actions);
        assert_within(2.0, &report.phase("decode")["working_set_bytes"], 8 * MIB);
    }
}

#[test]
fn an_engine_with_a_munmap_of_its_own_has_a_spare_sample_or_is_stopped_at_it() {
    for (options, pause_ms, is_floor) in [("", 1000, true), ("--ptrace", 0, false)] {
        let actions = format!(
            "load-model open:model map unmap-without-libc map no-readahead process:1 scan:0:8 \
             sleep-ms:{pause_ms} unmap-without-libc"
        );
        let report = Scratch::with_model(16).trace_engine(options, &actions);
        assert_within(2.0, &report.phase("decode")["working_set_bytes"], 8 * MIB);
        assert_eq!(report.phase("decode")["working_set_method"]["bound"] == "lower", is_floor);
    }
}

#[test]
fn a_thread_that_cannot_be_held_is_warned_of_and_still_counted() {
    let actions = "open:model populate block-signals process:5 process:1 process:1 sleep-ms:300";
    let report = Scratch::with_model(4).trace_engine("--phase-source breakpoints", actions);
    assert_eq!(tokens(&report, ["prefill", "decode"]), [5, 2]);
    assert!(report.warns_of("blocks SIGURG"));
}

#[test]
fn the_older_batch_is_divided_too() {
    let actions = "load-model open:model populate decode:6 decode:1:4 decode:1:1:1";
    let report = Scratch::with_model(4).trace_engine("", actions);
    assert_eq!(tokens(&report, ["prefill", "decode"]), [10, 4]);
    assert_eq!(report.phase("prefill")["spans"][0]["steps"][1]["also_decoded_tokens"], 1);
}

#[test]
fn an_ordinary_user_gets_the_same_phases() {
    let scratch = Scratch::with_model(16);
    chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    let arguments = format!("trace --json run.json -- ./known-engine {SERVER}");
    let mut command = as_nobody(&scratch, &arguments);
    assert_is_the_servers(&scratch.traced(&mut command), "breakpoints");
    // With no room for a large ring each token holds the thread, which emulation makes too slow.
    if !cfg!(feature = "guest") {
        assert_is_the_servers(
            &scratch.traced(with_little_locked_memory(&mut command)),
            "breakpoints",
        );
    }
}

#[test]
fn killing_an_ordinary_users_faultscope_leaves_the_engine_running() {
    let scratch = Scratch::with_model(4);
    for round in 0..8 {
        let mut tracer = as_nobody(&scratch, "trace -- sh -c");
        tracer.arg("exec ./known-engine open:model map decode:1 say:$$ decode-on");
        let (mut tracer, pid) = start(tracer.stderr(Stdio::null()));
        let pid = pid.trim().parse().unwrap();
        std::thread::sleep(Duration::from_millis(10 + round));
        if round % 2 == 0 {
            // Leaves a hit that faultscope has not yet picked up.
            signal(tracer.id(), libc::SIGSTOP);
            wait_until("the engine is held", || {
                status_field(pid, "State").unwrap().starts_with('t')
            });
        }
        tracer.kill().unwrap();
        tracer.wait().unwrap();
        assert_runs_on(pid);
        signal(pid, libc::SIGKILL);
    }
}

#[test]
fn a_renamed_step_function_is_missed_aloud_and_five_lines_mend_it() {
    let scratch = Scratch::with_model(4);
    // As long as a slow load, and as busy.
    let missed = scratch.trace_engine("", &format!("{RENAMED} spin-ms:3200"));
    assert_eq!(missed.finding_ids(), ["phases-missing"]);
    assert!(missed.stderr.contains("--recipe"));

    fs::write(scratch.path("mine.toml"), FIVE_LINES).unwrap();
    let mended = scratch.trace_engine("--recipe mine.toml", RENAMED);
    assert_eq!(
        (&mended.phase("decode")["tokens"], mended.finding_ids()),
        (&11.into(), vec!["healthy"])
    );
}

#[test]
fn a_bad_or_unmatched_recipe_is_named_by_its_line() {
    let scratch = Scratch::with_model(4);
    fs::write(scratch.path("typo.toml"), FIVE_LINES.replace("tokens", "tokns")).unwrap();
    let refused = scratch.tracer("--recipe typo.toml -- touch ran").output().unwrap();
    assert!(text(&refused.stderr).contains("--recipe typo.toml: line 5"), "{refused:?}");
    assert!(refused.status.code() == Some(125) && !scratch.path("ran").exists());

    fs::write(scratch.path("other.toml"), format!("\n{}", FIVE_LINES.replace("advance", "walk")))
        .unwrap();
    let unmatched = scratch.trace_engine("--recipe other.toml", RENAMED);
    assert!(unmatched.warns_of("--recipe other.toml, line 2: no code"));
}

#[test]
fn waiting_for_a_request_is_not_a_slow_load() {
    let actions =
        "load-model open:model populate sleep-ms:3500 process:5 process:1 scan:0:4 process:1";
    let report = Scratch::with_model(4).trace_engine("", actions);
    assert_eq!(report.phase_names()[..4], ["startup", "load", "idle", "prefill"]);
    assert_eq!(report.finding_ids(), ["healthy"]);
}

#[test]
fn an_engine_that_cannot_be_probed_is_not_called_healthy() {
    let report =
        Scratch::with_model(4).trace_engine("--backend proc", "open:model populate process:5");
    assert_eq!(report.finding_ids(), ["phases-missing"]);
    assert!(report.stderr.contains("could not be probed"));
}

#[test]
fn doctor_names_an_engine_by_its_own_functions_and_not_by_ggmls() {
    let scratch = Scratch::new();
    let source = "void ggml_backend_tensor_set(void) {} void OgaCreateModel(void) {}";
    scratch.compile(source, "-shared -o libengine.so");
    let printed = scratch.printed("doctor libengine.so");
    assert!(printed.contains("libengine.so: holds onnxruntime,"), "{printed}");
}

#[test]
fn doctor_says_which_recipes_match() {
    let scratch = Scratch::new();
    fs::write(scratch.path("mine.toml"), FIVE_LINES).unwrap();
    let inspect = |name: &str, options: &str| {
        scratch.printed(&format!("doctor {} {options}", program(name).display()))
    };
    let known = inspect("known-engine", "");
    assert!(
        known.contains(": llama.cpp") && known.contains("a step of decode or prefill"),
        "{known}"
    );
    assert!(!known.contains("llama_advance") && !known.contains("No step function"));
    assert!(inspect("known-engine", "--recipe mine.toml").contains("llama_advance"));
    assert!(inspect("known-access", "").contains("No step function"));
    let refused = scratch.faultscope("doctor mine.toml").output().unwrap();
    assert!(text(&refused.stderr).contains("not a 64-bit Linux program"));
}
