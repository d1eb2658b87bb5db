//! `--working-set pages`: which pages each phase used.

use std::fs;

use serde_json::{Value, json};

use crate::{engines::cached, support::*};

const PAGES: &str = "--working-set pages";

/// The offset in MiB of each tensor that the phase used.
fn used_tensors(phase: &Value) -> Vec<u64> {
    let used =
        items(&phase["tensors"]).iter().filter(|tensor| number(&tensor["working_set_bytes"]) > 0);
    used.map(|tensor| number(&tensor["offset"]) / MIB).collect()
}

#[track_caller]
fn assert_names(phase: &Value, touched: &[u64]) {
    let (used, resolution) = (used_tensors(phase), number(&phase["working_set_resolution_bytes"]));
    assert!(touched.iter().all(|tensor| used.contains(tensor)), "{used:?}");
    let is_near = |tensor: &u64| {
        touched.iter().any(|touch| touch.abs_diff(*tensor) <= resolution.div_ceil(MIB))
    };
    assert!(used.iter().all(is_near) && used.len() < 20, "{used:?} within {resolution}");
    assert_eq!(phase["working_set_method"], json!({ "method": "pages", "bound": "upper" }));
}

#[test]
fn a_warm_phase_names_the_tensors_that_it_touched() {
    let scratch = Scratch::with_model(64);
    let actions = "open:model populate phase:a scan:4:2 scan:41:1 phase:b scan:20:3 phase:a scan:50:1 phase:none";
    let report = scratch.trace(PAGES, actions);
    assert_names(report.phase("a"), &[4, 5, 41, 50]);
    assert_names(report.phase("b"), &[20, 21, 22]);
    assert_eq!(
        [report.phase("none"), report.phase("startup")]
            .map(|phase| number(&phase["working_set_bytes"])),
        [0, 0]
    );
}

#[test]
fn it_follows_probes_too_and_counts_what_was_loaded_in_vain() {
    let scratch = Scratch::with_model(64);
    let actions =
        "load-model open:model populate decode:9 scan:8:8 decode:1 scan:8:4 decode:1 scan:8:4";
    let report = scratch.trace_engine(&format!("{PAGES} --cold --model model"), actions);
    assert_names(report.phase("decode"), &[8, 9, 10, 11]);
    let unused = number(&report.total()["unused_loaded_bytes"]);
    assert!((52 * MIB..=56 * MIB).contains(&unused), "{unused}");
}

#[test]
fn each_expert_has_its_own_figure() {
    let scratch = Scratch::new();
    let tensor = |shape: Value, from: u64, to: u64| json!({ "dtype": "U8", "shape": shape, "data_offsets": [from * MIB, to * MIB] });
    let table = json!({ "dense": tensor(json!([7 * MIB]), 0, 7), "layers.0.experts": tensor(json!([8, 8, MIB]), 7, 71) });
    write_table(&scratch.path("model"), table, 72);
    let report = scratch.trace(
        &format!("{PAGES} --cold --model model"),
        "open:model populate phase:decode scan:1:7 scan:26:4 scan:58:4",
    );
    let experts = items(
        &named(&report.phase("decode")["tensors"], "layers.0.experts")["experts_working_set_bytes"],
    );
    let used = Vec::from_iter((0..8).filter(|&expert| number(&experts[expert]) >= 4 * MIB));
    assert_eq!((used, report.finding_ids()[0]), (vec![2, 6], "sparse-access"));
}

#[test]
fn a_locked_mapping_is_left_alone() {
    let actions = "open:model map lock:8 scan:0:8 phase:later scan:0:2";
    let report = Scratch::with_model(8).trace(PAGES, actions);
    let reason = &report.phase("later")["tensors"][0]["unmeasured"]["working_set_bytes"];
    assert!(reason.as_str().unwrap().contains("locked"), "{reason}");
}

#[test]
fn a_private_mapping_is_emptied_around_the_pages_that_were_written() {
    let actions =
        "open:model map-copy park:3 scan:0:16 phase:later scan:4:4 phase:last say-first-byte";
    let report = Scratch::with_model(16).trace(PAGES, actions);
    assert_eq!(report.stdout, "42\n");
    assert_within(2.0, &report.phase("later")["working_set_bytes"], 4 * MIB);
    assert_eq!(named(&report.phase("later")["tensors"], "blk.5.weight")["working_set_bytes"], MIB);
}

#[test]
fn no_write_of_another_thread_to_a_private_mapping_is_lost() {
    let phases = "phase:one phase:other ".repeat(20);
    let actions = format!("open:model map-copy write-meanwhile {phases} say-lost-writes");
    let report = Scratch::with_model(64).trace(PAGES, &actions);
    assert_eq!(report.stdout, "0\n");
    assert!(!report.warns_of("could not be emptied"), "{}", report.stderr);
}

#[test]
fn a_sleep_in_another_process_is_not_cut_short() {
    let scratch = Scratch::with_model(8);
    let script = r#""$0" open:model map scan:0:8 say:ready wait scan:2:1 say:woke < fifo | (read ready; "$1" mark later; echo > fifo.in; cat)"#;
    run(scratch.command("mkfifo").args(["fifo", "fifo.in"]));
    let mut tracer = scratch.tracer(&format!("{PAGES} -- sh -c"));
    tracer
        .arg(format!("cat fifo.in > fifo & {script}"))
        .arg(program("known-access"))
        .arg(program("faultscope"));
    let report = scratch.traced(&mut tracer);
    assert_eq!(report.stdout, "woke\n");
    assert_names(report.phase("later"), &[2]);
}

#[test]
fn a_target_survives_faultscopes_death_in_the_middle_of_its_call() {
    let scratch = Scratch::with_model(4);
    let mut tracer = scratch.tracer(&format!("{PAGES} -- sh -c"));
    let actions = format!("open:model map {} say-first-byte", "phase:a scan:0:4 ".repeat(2000));
    let (mut tracer, pid) = start(
        tracer.arg(r#"echo $$; exec "$0" "$@""#).arg(program("known-access")).args(words(&actions)),
    );
    let of_target = |file| fs::read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap();
    wait_until("faultscope is stopped inside the call", || {
        signal(tracer.id(), libc::SIGSTOP);
        wait_until("it stops", || status_field(tracer.id(), "State").unwrap().starts_with('T'));
        std::thread::sleep(std::time::Duration::from_millis(1));
        let is_inside = of_target("syscall").starts_with(&format!("{} ", libc::SYS_madvise));
        signal(tracer.id(), if is_inside { libc::SIGKILL } else { libc::SIGCONT });
        is_inside
    });
    assert_eq!(std::io::read_to_string(tracer.stdout.take().unwrap()).unwrap(), "71\n");
    tracer.wait().unwrap();
}

#[test]
#[ignore = "needs cargo xtask models"]
fn smolvlms_embedding_table_is_nearly_unused_in_decode() {
    let scratch = Scratch::new();
    let trace = |options: &str| {
        let mut tracer = scratch.tracer(&format!("{options} --"));
        tracer
            .arg(cached("engines/bin/llama-completion"))
            .arg("-m")
            .arg(cached("models/smolvlm-256m-f16.gguf"));
        scratch.traced(
            tracer
                .args(["-p", "The capital of France"])
                .args(words("-n 4 -c 512 -t 2 -no-cnv --temp 0 --ignore-eos")),
        )
    };
    let (plain, report) = (trace(""), trace(PAGES));
    let share = |name| {
        let tensor = named(&report.phase("decode")["tensors"], name);
        real(&tensor["working_set_bytes"]) / real(&tensor["size_bytes"])
    };
    assert!(
        share("token_embd.weight") < 0.15 && share("output.weight") == 1.0,
        "{}",
        share("token_embd.weight")
    );
    assert_eq!(report.stdout, plain.stdout);
}

#[test]
fn a_warm_phase_shows_its_order_of_use() {
    let actions = "open:model populate phase:forward scan:0:128 phase:back scan-back:0:128 \
                   phase:scattered scatter:400:2 phase:still";
    let report = Scratch::with_model(128).trace(PAGES, actions);
    let of = |name, key: &str| report.phase(name).pointer(key).unwrap().as_str().unwrap();
    let phases = ["forward", "back", "scattered"];
    assert_eq!(phases.map(|name| of(name, "/pattern")), ["resident"; 3]);
    assert_eq!(phases.map(|name| of(name, "/use_pattern")), ["sequential", "mixed", "random"]);
    assert_eq!(
        phases.map(|name| of(name, "/use_scans/direction")),
        ["forward", "backward", "none"]
    );
    assert_eq!(report.phase("forward")["use_scans"]["runs"], 1);
    assert!(of("still", "/unmeasured/use_pattern").contains("too little"));
}
