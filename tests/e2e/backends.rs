//! The three back ends against each other, and what an ordinary user gets.

use std::{fs, os::unix::process::CommandExt, process::Command};

use serde_json::Value;

use crate::support::*;

/// Runs faultscope as nobody, from a copy, since nobody may be unable to read the build folder.
pub fn as_nobody(scratch: &Scratch, arguments: &str) -> Command {
    for name in ["faultscope", "known-access", "known-engine"] {
        if !scratch.path(name).exists() {
            fs::copy(program(name), scratch.path(name)).unwrap();
        }
    }
    let mut command = scratch.command(scratch.path("faultscope"));
    command.args(words(arguments)).uid(NOBODY).gid(NOBODY);
    command
}

/// 64 KiB, the default before Linux 5.16. Every perf ring counts against it.
pub fn with_little_locked_memory(command: &mut Command) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: 64 << 10, rlim_max: 64 << 10 };
    // SAFETY: the closure only makes a system call.
    unsafe {
        command.pre_exec(move || {
            libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit);
            Ok(())
        })
    }
}

pub fn trace_as_nobody(scratch: &Scratch, options: &str, actions: &str) -> Report {
    scratch.traced(&mut as_nobody(
        scratch,
        &format!("trace --json run.json {options} -- ./known-access {actions}"),
    ))
}

pub fn doctor(command: &mut Command) -> (Value, Vec<String>) {
    let found: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let missing =
        items(&found["capabilities"]).iter().filter(|capability| capability["available"] == false);
    let missing = missing.map(|capability| capability["id"].as_str().unwrap().to_owned()).collect();
    (found, missing)
}

/// Returns the reports of the demo's cold and warm runs.
pub fn demo_as_nobody(scratch: &Scratch) -> [Report; 2] {
    run(&mut as_nobody(scratch, "demo --dir demo"));
    let [cold, warm] = ["cold", "warm"].map(|name| scratch.replay(&format!("demo/{name}.trace")));
    let size = number(&cold.json["files"][0]["size_bytes"]);
    assert_within(5.0, &cold.total()["loaded_bytes"], size);
    assert_within(5.0, &warm.phase("decode")["working_set_bytes"], size);
    assert_eq!(warm.total()["pattern"], "resident");
    [cold, warm]
}

const WORK: &str = "open:model map no-readahead phase:touch scatter:500:4 evict unmap \
                    phase:load populate phase:use scan:4:8";

#[test]
fn they_agree_on_one_run() {
    let scratch = Scratch::with_model(32);
    let [ebpf, perf, proc] = ["ebpf", "perf", "proc"].map(|backend| {
        let report = scratch.trace(&format!("--backend {backend} --cold --model model"), WORK);
        assert_eq!(report.json["backend"], backend);
        assert_within(2.0, &report.phase("use")["working_set_bytes"], 8 * MIB);
        report
    });
    assert_eq!(ebpf.total()["major_faults"], 500);
    for phase in ["touch", "load"] {
        let [ebpf, perf, proc] = [&ebpf, &perf, &proc].map(|report| report.phase(phase));
        assert_eq!(perf["major_faults"], ebpf["major_faults"]);
        for key in ["loaded_bytes", "reloaded_bytes", "evicted_bytes", "pattern"] {
            assert_eq!(perf[key], ebpf[key], "{key}");
        }
        assert_within(5.0, &proc["loaded_bytes"], number(&ebpf["loaded_bytes"]));
        assert_eq!(proc["pattern"], ebpf["pattern"]);
        assert!(proc["major_faults"].is_null() && proc["stall_ns"].is_null());
    }
    assert_within(2.0, &proc.phase("touch")["kernel_counts"]["major_faults"], 500);
}

#[test]
fn polling_tells_readahead_from_a_scan() {
    let actions = "open:model map phase:scattered scatter:40:1 evict phase:forward scan:0:64";
    let report = Scratch::with_model(64).trace("--backend proc --cold --model model", actions);
    assert_eq!(
        ["scattered", "forward"].map(|name| &report.phase(name)["pattern"]),
        ["random", "sequential"]
    );
}

#[test]
fn an_ordinary_user_gets_perf_and_is_told_what_is_missing() {
    let scratch = Scratch::with_model(32);
    std::os::unix::fs::chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    let report = trace_as_nobody(&scratch, "--cold --model model", WORK);
    assert_eq!(report.json["backend"], "perf");
    assert_eq!(report.phase("touch")["major_faults"], 500);
    assert_eq!(report.phase("touch")["loaded_bytes"], 500 * page_size());
    assert_eq!(report.phase("load")["loaded_bytes"], 32 * MIB);
    assert_within(2.0, &report.phase("use")["working_set_bytes"], 8 * MIB);
    assert!(report.warns_of("polls the page cache") && report.warns_of("sudo"));
}

#[test]
fn someone_elses_model_has_no_made_up_cache_figures() {
    let report = trace_as_nobody(&Scratch::with_model(32), "--cold --model model", WORK);
    let touch = report.phase("touch");
    assert!(touch["loaded_bytes"].is_null() && touch["pattern"].is_null());
    assert!(report.json["files"][0]["cached_at_start_bytes"].is_null());
    assert!(touch["unmeasured"]["loaded_bytes"].as_str().unwrap().contains("owner"));
    assert_eq!(touch["major_faults"], 500);
    assert_within(2.0, &touch["kernel_counts"]["read_bytes"], 500 * page_size());
}

#[test]
fn a_target_that_has_a_debugger_is_still_measured() {
    let actions = "fork-debugged open:model phase:load populate phase:use scan:4:8 phase:idle";
    for backend in ["ebpf", "perf", "proc"] {
        let options = format!("--backend {backend} --cold --model model");
        let report = Scratch::with_model(32).trace(&options, actions);
        assert_eq!(report.phase("load")["loaded_bytes"], 32 * MIB, "{backend}");
        assert_within(2.0, &report.phase("use")["working_set_bytes"], 8 * MIB);
        assert!(report.warns_of(if backend == "ebpf" { "could not be held" } else { "--ptrace" }));
    }
}

#[test]
fn doctor_tells_root_from_an_ordinary_user() {
    let scratch = Scratch::new();
    let (found, missing) = doctor(&mut scratch.faultscope("doctor --json"));
    assert_eq!((&found["backend"], missing), (&"ebpf".into(), vec![]));
    assert_eq!(found["system"]["page_size"], page_size());

    let (found, missing) = doctor(&mut as_nobody(&scratch, "doctor --format json"));
    assert_eq!(found["backend"], "perf");
    assert_eq!(missing, ["ebpf", "page-cache-events", "uprobes", "memory-limit"]);
    let shown = text(&as_nobody(&scratch, "doctor").output().unwrap().stdout);
    assert!(
        shown.contains("try: sudo faultscope doctor") && shown.contains("Back end: perf"),
        "{shown}"
    );
}

#[test]
fn the_demo_needs_no_root() {
    let [cold, _] = demo_as_nobody(&Scratch::new());
    assert_eq!(cold.json["backend"], "perf");
    assert!(number(&cold.total()["stall_ns"]) > 0);
}
