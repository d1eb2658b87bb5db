//! Situations that look like another, each beside the one that it could be taken for.

use std::{fs, thread::sleep, time::Duration};

use crate::support::*;

const TOKENS: &str =
    "phase:decode step:1 scan:0:64 step:1 scan:0:64 step:1 scan:0:64 step:1 scan:0:64";

fn message(report: &Report) -> &str {
    report.json["findings"][0]["message"].as_str().unwrap()
}

fn failing(scratch: &Scratch, options: &str, actions: &str) -> Report {
    let mut tracer = scratch.tracer(&format!("{options} --"));
    scratch.report(&tracer.arg(program("known-access")).args(words(actions)).output().unwrap())
}

#[test]
fn a_model_in_a_ram_filesystem_counts_once_mapped_or_not_and_copying_it_there_is_no_cache() {
    let (scratch, memory) = (Scratch::with_model(64), tempfile::tempdir_in("/dev/shm").unwrap());
    let model = memory.path().join("model").display().to_string();
    let needed = |report: Report| {
        assert!(!report.finding_ids().contains(&"cache-rebuilt"));
        scratch.printed("fit faultscope.trace --no-calibrate --json fit.json");
        number(&scratch.json("fit.json")["ram_needed_bytes"]) / MIB
    };
    let copy = format!(
        "cp model {model} && exec {} open:{model} map {TOKENS}",
        program("known-access").display()
    );
    assert!((64..75).contains(&needed(scratch.traced(scratch.tracer("-- sh -c").arg(copy)))));
    let read = format!("phase:load open:{model} read-copy:0:64 phase:decode step:1 use-copy:0:64");
    assert!((128..145).contains(&needed(scratch.trace("", &read))));
    let killed = failing(&scratch, "--memory-limit 32M", &format!("open:{model} map allocate:64"));
    assert!(
        message(&killed).contains("64 MiB of models in a RAM filesystem"),
        "{}",
        message(&killed)
    );
}

#[test]
fn an_adapter_that_is_read_adds_compute_and_a_model_that_is_read_is_not_mapped() {
    let scratch = Scratch::with_model(64);
    for (suffix, id) in [("lora_a", "healthy"), ("weight", "not-mapped")] {
        let tensor =
            serde_json::json!({ "dtype": "U8", "shape": [7 * MIB], "data_offsets": [0, 7 * MIB] });
        write_table(
            &scratch.path("extra.safetensors"),
            serde_json::json!({ format!("layers.0.{suffix}"): tensor }),
            8,
        );
        let actions = "phase:load open:model populate hold open:extra.safetensors read-copy:0:8 phase:decode step:1 sweep:4:60000:1";
        let report = scratch.trace("", &format!("{actions} open:model map scan:0:64"));
        assert_eq!(report.finding_ids()[0], id);
        assert_eq!(
            message(&report).contains("Its adapter extra.safetensors takes"),
            id == "healthy"
        );
    }
}

#[test]
fn a_failure_is_put_down_to_a_read_only_if_one_failed() {
    let scratch = Scratch::with_model(64);
    let refused = failing(&scratch, "", "open:model read-direct-unaligned exit:1");
    assert!(
        refused.finding_ids() == ["read-failed"]
            && message(&refused).contains("direct read of model, on")
    );
    assert!(message(&refused).contains("EINVAL"));
    let other =
        failing(&scratch, "--model model --memory-limit 48M", "open:model map scan:0:64 exit:1");
    assert!(
        other.finding_ids() == ["inconclusive"]
            && message(&other).starts_with("The command failed with status 1")
    );
}

#[test]
fn re_reading_little_is_thrashing_if_it_takes_much_of_the_time() {
    let scratch = Scratch::with_model(128);
    let ids = |work: &str| {
        let steps =
            format!("step:1 evict scan:0:1 {work} ").repeat(if work.is_empty() { 60 } else { 8 });
        scratch
            .trace(
                "--cold --model model",
                &format!("open:model map no-readahead phase:decode {steps}"),
            )
            .finding_ids()
            .join(" ")
    };
    assert_eq!(ids(""), "thrashing");
    assert!(!ids("spin-ms:100").contains("thrashing"));
}

#[test]
fn an_engines_own_direct_reads_are_no_eviction() {
    let steps = "step:1 read-direct ".repeat(4);
    let report = Scratch::with_model(64).trace("", &format!("open:model phase:decode {steps}"));
    assert_eq!(report.finding_ids(), ["thrashing"]);
    assert!(
        message(&report).contains("direct reads of its own")
            && !report.stderr.contains("faultscope pin")
    );
}

#[test]
fn one_eviction_by_another_process_is_named_in_load_and_in_a_step_and_is_no_thrashing() {
    let scratch = Scratch::with_model(64);
    let pause = "populate say-pid wait scan:0:64";
    for (options, actions) in [
        ("", format!("phase:load open:model {pause} {TOKENS}")),
        ("--passive --model model", format!("open:model phase:prefill step:9 {pause} {TOKENS}")),
    ] {
        let mut tracer = scratch.tracer(&format!("{options} --"));
        let (tracer, pid) = start(
            tracer
                .arg(program("known-access"))
                .args(words(&actions))
                .stderr(std::process::Stdio::piped()),
        );
        page_out(pid.trim().parse().unwrap(), "model");
        let report = scratch.finish(tracer);
        assert!(
            report.finding_ids() == ["evicted"] && message(&report).contains("another process"),
            "{}",
            report.stderr
        );
    }
}

#[test]
fn a_limit_that_is_lowered_after_the_trace_began_is_seen() {
    let scratch = Scratch::with_model(64);
    let mut server = Server::limited(&scratch, "model", 64, "8G");
    let tracer = scratch.attach(server.pid, "");
    server.ask(7, 2);
    let cgroup = memory_cgroup(server.pid).unwrap();
    let limit = ["memory.limit_in_bytes", "memory.max"].map(|file| format!("{cgroup}/{file}"));
    fs::write(limit.iter().find(|path| fs::exists(path).unwrap()).unwrap(), (32 * MIB).to_string())
        .unwrap();
    sleep(Duration::from_millis(300));
    server.ask(7, 6);
    let report = scratch.detach(tracer);
    assert!(message(&report).starts_with("The weights do not fit"), "{}", message(&report));
    assert_eq!(report.json["evictions"][0]["cause"], "cgroup_limit");
}
