//! Mixtures of experts: counting them, and paging them. `cargo xtask bench-pager` measures speed.

use std::{fs, os::unix::fs::chown, process::Stdio};

use serde_json::{Value, json};

use crate::{backends, paging_as_user::threads_named, pinning::side_process_of, support::*};

const LAYERS: u64 = 4;
const PROMPT_TOKENS: usize = 3;
const LIMITED: &str = "--model model --memory-limit 64M";

/// The layout that the known engine's `mixture` expects: 101 MiB, of which a token uses 28.
fn scratch_with_mixture() -> Scratch {
    let (scratch, mut table) = (Scratch::new(), serde_json::Map::new());
    for layer in 0..LAYERS {
        let mut add = |name: &str, shape: Value, start: u64, mebibytes: u64| {
            let offsets = [start, start + mebibytes].map(|offset| (layer * 25 + offset) * MIB);
            let tensor = json!({ "dtype": "U8", "shape": shape, "data_offsets": offsets });
            table.insert(format!("blk.{layer}.{name}.weight"), tensor);
        };
        add("attn_q", json!([MIB]), 0, 1);
        for (stack, name) in (0..).zip(["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"]) {
            add(name, json!([32, 1, MIB / 4]), 1 + 8 * stack, 8);
        }
    }
    write_table(&scratch.path("model"), table.into(), 1 + LAYERS * 25);
    scratch
}

/// The pause stands in for loading, during which the pager finds the engine.
fn actions(verb: &str, steps: u64) -> String {
    format!("open:model map spin-ms:500 {verb}:{PROMPT_TOKENS}:{steps}")
}

/// How often decode used each layer's experts, according to the engine's output.
fn own_uses(stdout: &str) -> Value {
    let mut uses = vec![vec![0; 32]; LAYERS as usize];
    for line in stdout.lines().skip(PROMPT_TOKENS * LAYERS as usize) {
        let numbers = Vec::from_iter(words(line).iter().map(|word| word.parse::<usize>().unwrap()));
        numbers[1..].iter().for_each(|&expert| uses[numbers[0]][expert] += 1);
    }
    json!(uses)
}

fn reported_uses(report: &Report) -> Value {
    items(&report.json["routing"]).iter().map(|layer| layer["uses"].clone()).collect()
}

fn loaded_per_token(report: &Report) -> u64 {
    number(&report.phase("decode")["loaded_bytes"]) / number(&report.phase("decode")["tokens"])
}

#[test]
fn the_routes_are_the_engines_own() {
    let scratch = scratch_with_mixture();
    for source in ["uprobes", "breakpoints"] {
        let options = format!("--experts --phase-source {source}");
        let report = scratch.trace_engine(&options, &actions("mixture", 10));
        assert_eq!(reported_uses(&report), own_uses(&report.stdout), "{source}");
        let whole = &report.json["expert_use"];
        assert_eq!((&whole["tokens"], &whole["experts_per_token"]), (&json!(10), &json!(8.0)));
        assert_eq!(number(&whole["used_bytes_per_token"]), 24 * MIB);
        assert!(number(&report.phase("decode")["tokens"]) == 10 && !report.warns_of("--experts"));
    }
}

#[test]
fn a_layout_that_is_not_known_gives_no_routes_and_says_so() {
    let report = scratch_with_mixture().trace_engine("--experts", &actions("renamed-mixture", 2));
    assert!(report.json["routing"].is_null() && report.warns_of("no route was seen"));
}

#[test]
fn the_pager_loads_what_fit_predicts_and_far_less_than_the_kernel() {
    let scratch = scratch_with_mixture();
    let ample = scratch.trace_engine("--experts -o ample.trace", &actions("mixture", 60));
    scratch.printed("fit ample.trace --at 64M --no-calibrate --json fit.json");
    let point = &scratch.json("fit.json")["points"][0];
    let predicted = |policy: &str| number(&point[policy]["reloaded_bytes_per_token"]["expected"]);
    assert!(predicted("optimum") < predicted("pinned"), "{point}");

    let kernel = scratch.trace_engine(&format!("{LIMITED} --experts"), &actions("mixture", 60));
    assert!(kernel.stderr.contains("wasted-readahead"), "{}", kernel.stderr);
    let paged = scratch.trace_engine(&format!("{LIMITED} --pin auto"), &actions("mixture", 60));
    assert_eq!(paged.stdout, ample.stdout);
    assert_eq!(paged.json["pinning"]["experts"]["heard_by"], "routes");
    assert!(!paged.stderr.contains("wasted-readahead"), "{}", paged.stderr);
    let (loaded, expected) = (loaded_per_token(&paged), predicted("pinned"));
    assert!(loaded.abs_diff(expected) < expected / 4, "{loaded} against {point}");
    assert!(
        loaded < loaded_per_token(&kernel) / 2,
        "{loaded} against {}",
        loaded_per_token(&kernel)
    );
    // A pager that is preempted may miss a route, but must never invent one.
    let (heard, own) = (reported_uses(&paged), own_uses(&paged.stdout));
    let flat = |uses: &Value| Vec::from_iter(items(uses).iter().flat_map(items).map(number));
    assert!(flat(&heard).iter().zip(flat(&own)).all(|(heard, own)| *heard <= own));
    assert!(flat(&heard).iter().sum::<u64>() >= 55 * LAYERS * 8, "{heard}");
}

#[test]
fn without_routes_a_fault_names_the_expert() {
    let scratch = scratch_with_mixture();
    let plain = scratch.trace_engine("", &actions("renamed-mixture", 8));
    let paged =
        scratch.trace_engine(&format!("{LIMITED} --pin auto"), &actions("renamed-mixture", 8));
    assert_eq!(paged.stdout, plain.stdout);
    assert_eq!(paged.json["pinning"]["experts"], json!({ "heard_by": "faults" }));
    assert_eq!(number(&paged.json["pinning"]["locked_bytes"]), 4 * MIB);
}

#[test]
fn an_engine_outlives_its_pager_with_the_same_results() {
    let scratch = scratch_with_mixture();
    let plain = scratch.trace_engine("", &actions("mixture", 30));
    let mut pin = scratch.faultscope(&format!("pin {LIMITED} --"));
    pin.arg(program("known-engine")).args(words(&actions("mixture", 30))).arg("exit:3");
    let pin = pin.stdout(fs::File::create(scratch.path("out")).unwrap()).stderr(Stdio::piped());
    let pin = pin.spawn().unwrap();
    let printed = || scratch.read("out");
    wait_until("the engine decodes", || printed().lines().count() > 30);
    signal(side_process_of(pin.id()), libc::SIGKILL);
    let output = pin.wait_with_output().unwrap();
    assert_eq!((output.status.code(), printed()), (Some(3), plain.stdout));
    assert!(text(&output.stderr).contains("side process was killed"), "{}", text(&output.stderr));
}

#[test]
fn a_users_engine_gets_an_agent_that_leaves_no_trace_when_the_pager_is_killed() {
    let scratch = scratch_with_mixture();
    let work = format!("spin-ms:500 mixture:{PROMPT_TOKENS}:6");
    let plain = scratch
        .command(program("known-engine"))
        .args(words(&format!("open:model map {work}")))
        .output();
    chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    backends::as_nobody(&scratch, "");
    let mut tracer =
        scratch.tracer(&format!("--passive {LIMITED} -- ./known-access run-as:{NOBODY}"));
    tracer.args(words("./faultscope pin --model model -- ./known-engine say-pid"));
    tracer.args(words(&format!("open:model map await-second-thread {work} say:done wait")));
    let out = fs::File::create(scratch.path("out")).unwrap();
    let tracer = tracer.stdin(Stdio::piped()).stdout(out).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the engine has decoded", || scratch.read("out").ends_with("done\n"));
    let printed = scratch.read("out");
    let (pid, results) = printed.split_once('\n').unwrap();
    assert_eq!(results, text(&plain.unwrap().stdout) + "done\n");

    let engine: u32 = pid.parse().unwrap();
    let reads_ahead =
        || !fs::read_to_string(format!("/proc/{engine}/smaps")).unwrap().contains(" rr ");
    assert_eq!((threads_named(engine, "faultscope"), reads_ahead()), (1, false));
    assert_eq!(status_field(engine, "TracerPid").unwrap(), "0");
    signal(side_process_of(status_field(engine, "PPid").unwrap().parse().unwrap()), libc::SIGKILL);
    wait_until("the agent ends", || threads_named(engine, "faultscope") == 0);
    assert!(reads_ahead());
    assert_eq!(scratch.finish(tracer).status, Some(0));
}
