//! What samples of the registers show of a program whose passes and times are known.

use serde_json::Value;

use crate::{backends::trace_as_nobody, support::*};

const TENSORS: u64 = 16;
const PASSES: u64 = 20;
const MAPPED: &str = "open:model populate";
const COPIED: &str = "open:model read-copy:0:17 close";

/// The sample rate, and the CPU time of a pass in microseconds. Emulation makes samples dearer.
fn pace() -> (u64, u64) {
    if cfg!(feature = "guest") { (1000, 200_000) } else { (3000, 80_000) }
}

fn scratch() -> Scratch {
    Scratch::with_model(TENSORS + 1)
}

fn sweep(threads: u64) -> String {
    format!("sweep:{PASSES}:{}:{threads}", pace().1 / threads)
}

fn rate() -> String {
    format!("--sample-rate {}", pace().0)
}

#[track_caller]
fn assert_shares_and_steps(report: &Report) {
    assert_eq!(report.json["phase_source"], "scan");
    let compute = report.phase("compute");
    assert_eq!((&compute["steps"], &compute["tokens"]), (&PASSES.into(), &Value::Null));
    assert_eq!(compute["use_pattern"], "sequential");
    let weights_ns = real(&compute["cpu_profile"]["weights"]["cpu_ns"]);
    for (tensor, number) in items(&compute["tensors"]).iter().zip(1..) {
        let (share, set) = (real(&tensor["cpu_ns"]) / weights_ns, f64::from(1 + number % 4) / 40.0);
        assert!((share - set).abs() < 0.02, "{}: {share} for {set}", tensor["name"]);
    }
}

#[test]
fn set_shares_and_steps_are_found_as_root() {
    let scratch = scratch();
    for (load, threads) in [(MAPPED, 1), (COPIED, 4), (MAPPED, 4), (COPIED, 1)] {
        assert_shares_and_steps(&scratch.trace(&rate(), &format!("{load} {}", sweep(threads))));
    }
}

#[test]
fn set_shares_and_steps_are_found_as_a_user() {
    let scratch = scratch();
    for (load, threads) in [(MAPPED, 4), (COPIED, 1), (MAPPED, 1), (COPIED, 4)] {
        // Until faultscope lets go, the program is stopped at each system call. Under emulation
        // its first passes would be mostly such stops.
        assert_shares_and_steps(&trace_as_nobody(
            &scratch,
            &rate(),
            &format!("{load} sleep-ms:700 {}", sweep(threads)),
        ));
    }
}

#[test]
fn a_program_that_computes_on_something_else_gets_no_step() {
    let report = scratch().trace(&rate(), &format!("{MAPPED} heap:17 {}", sweep(1)));
    assert_eq!(
        (&report.json["phase_source"], &report.total()["steps"]),
        (&"none".into(), &0.into())
    );
    let profile = &report.total()["cpu_profile"];
    assert!(
        real(&profile["placed_share"]) < 0.01 && profile["heap_copies"]["cpu_ns"] == 0,
        "{profile}"
    );
}

#[test]
fn a_thread_that_spins_with_a_pointer_at_hand_is_waiting() {
    let report = scratch().trace(&rate(), &format!("{MAPPED} spin-beside:400"));
    let profile = &report.total()["cpu_profile"];
    assert!(real(&profile["placed_share"]) < 0.05, "{profile}");
    assert!(real(&profile["spinning"]["cpu_ns"]) > 200e6, "{profile}");
}

#[test]
fn a_copy_in_an_unknown_place_and_order_has_steps_but_no_tensors() {
    let report = Scratch::with_model(49)
        .trace("", "open:model map copy:0:49 unmap close sweep-shuffled:24:100000");
    assert_eq!(report.phase_names(), ["startup", "load", "compute"]);
    let compute = report.phase("compute");
    assert_eq!(compute["steps"], 24);
    assert_within(15.0, &compute["cpu_profile"]["heap_copies"]["cpu_ns"], 2_400_000_000);
    assert_eq!(compute["cpu_profile"]["weights"]["cpu_ns"], 0);
    assert_eq!(report.finding_ids(), ["weights-copied"]);
}

#[test]
fn pauses_part_requests_and_no_sample_is_taken_in_them() {
    let burst = "sweep:6:40000:1";
    let report = scratch()
        .trace("", &format!("{MAPPED} {burst} sleep-ms:1200 {burst} sleep-ms:400 {burst}"));
    assert_eq!(report.phase("compute")["steps"], 18);
    assert_eq!(items(&report.json["requests"]).len(), 3);
    assert!(report.json["requests"][0]["generated_tokens"].is_null());
    assert!(report.phase("idle")["cpu_profile"]["samples"].as_u64() < Some(8));
    assert_within(7.0, &report.phase("compute")["working_set_bytes"], TENSORS * MIB);
}

#[test]
fn passes_that_are_too_short_for_the_rate_get_no_count() {
    let report = scratch().trace("--sample-rate 500", &format!("{MAPPED} sweep:500:2000:1"));
    assert!(
        report.total()["steps"].is_null() && report.warns_of("too short for 500 samples a second")
    );
    assert_eq!(report.finding_ids(), ["phases-missing"]);
}

#[test]
fn use_in_no_order_is_random_and_has_no_steps() {
    let report = Scratch::with_model(64)
        .trace("--sample-rate 4000", &format!("{MAPPED} compute-at-random:600"));
    assert_eq!(
        (&report.total()["use_pattern"], &report.total()["steps"]),
        (&"random".into(), &Value::Null)
    );
}

#[test]
fn a_recipe_that_misses_the_passes_or_miscounts_them_is_stale() {
    let scratch = scratch();
    let trace = |work: &str| scratch.trace_engine("", &format!("load-model {MAPPED} {work}"));
    for work in ["sweep:12:60000:1", "decode:2 sweep:12:60000:1", "decode-sweeps:4:3:120000"] {
        let report = trace(work);
        assert_eq!(
            (&report.json["phase_source"], &report.total()["steps"]),
            (&"scan".into(), &12.into()),
            "{work}"
        );
        assert!(
            report.warns_of("the recipe for llama.cpp is stale")
                && report.finding_ids() == ["healthy"]
        );
    }
    let sound = trace("decode-sweeps:12:1:60000");
    assert!(sound.json["phase_source"] == "uprobes" && !sound.warns_of("stale"));
    let decode = sound.phase("decode");
    assert_eq!(decode["use_pattern"], "sequential");
    let streamed = (12 * TENSORS * MIB) as f64 * 1e9
        / sound.steps("decode").iter().map(|step| real(&step["duration_ns"])).sum::<f64>();
    assert_within(1.0, &decode["weight_bytes_per_second"], streamed as u64);

    let unnamed = scratch
        .trace_engine("--no-recipes", &format!("load-model {MAPPED} decode-sweeps:12:1:60000"));
    assert!(unnamed.json["phase_source"] == "scan" && !unnamed.warns_of("stale"));
    let samples = |report: &Report| number(&report.total()["cpu_profile"]["samples"]);
    assert!(samples(&unnamed) > 2 * samples(&sound), "a recipe makes samples sparse");
}

#[test]
fn weights_in_the_cpus_caches_are_not_said_to_beat_memory_without_the_reason() {
    let report = Scratch::with_model(5)
        .trace(&rate(), &format!("{MAPPED} phase:decode {}", "step:1 stream:1 ".repeat(4000)));
    let decode = report.phase("decode");
    let memory = &decode["memory_use"];
    assert_eq!(memory["memory_bytes_per_second"], report.json["memory_bytes_per_second"]);
    assert_eq!(real(&memory["share"]) > 1.0, memory["exceeded_because"].is_string(), "{memory}");
}

#[test]
fn memory_is_not_timed_while_the_target_works_and_nothing_is_sampled_at_rate_0() {
    let scratch = scratch();
    let (target, pid) =
        scratch.start("known-access", &format!("{MAPPED} say-pid sweep:2000:30000:1"));
    let _target = Background(target);
    let attach = |options: &str| {
        scratch.traced(
            &mut scratch.tracer(&format!("--pid {} --duration 700ms {options}", pid.trim())),
        )
    };
    let report = attach("");
    assert!(
        report.json["unmeasured"]["memory_bytes_per_second"]
            .as_str()
            .unwrap()
            .contains("still working")
    );
    assert!(number(&report.phase("compute")["steps"]) >= 8);
    assert!(
        attach("--sample-rate 0").total()["unmeasured"]["cpu_profile"]
            .as_str()
            .unwrap()
            .contains("--sample-rate")
    );
}

#[test]
fn time_by_tensor_reaches_the_flamegraph_the_diff_and_budgets() {
    let scratch = scratch();
    let record = |name: &str, pass_us: u64| {
        scratch.trace(&format!("{} -o {name}", rate()), &format!("{MAPPED} sweep:15:{pass_us}:1"))
    };
    let fast = record("fast", 20_000);
    record("slow", 40_000);
    assert!(
        fast.stderr.contains("blk.*.weight") && fast.stderr.contains("GiB/s that memory gives")
    );

    let folded = scratch.printed("report fast --format folded --weight cpu");
    let own_ns = &named(&fast.phase("compute")["tensors"], "blk.3.weight")["cpu_ns"];
    assert!(folded.contains(&format!("compute;model;layer 3;blk.3.weight {own_ns}\n")), "{folded}");

    let diff = scratch.printed("diff fast slow");
    assert!(
        diff.lines().any(|line| line.starts_with("blk.*.weight")
            && line.contains("a step")
            && line.contains('±')),
        "{diff}"
    );

    scratch.write(
        "budget.toml",
        r#"[phase.compute]
           per_step.cpu_ns."blk.*" = "25ms"
           cpu_share."blk.3.*" = "15%"
           min.cpu_share."BLK.3.weight" = 0.08"#,
    );
    scratch.printed("check fast --budget budget.toml");
    let failed = text(&scratch.output("check slow --budget budget.toml").stdout);
    assert!(
        failed.contains("FAIL compute per_step.cpu_ns.blk.*:") && failed.contains("failed: 1 of"),
        "{failed}"
    );
    scratch.write("budget.toml", "[total]\ncpu_share.blk3 = 0.5");
    assert!(
        text(&scratch.output("check fast --budget budget.toml").stdout)
            .contains("no tensor's name is like blk3")
    );
}

#[test]
fn a_live_view_counts_an_unknown_engines_steps() {
    let scratch = scratch();
    let (target, pid) =
        scratch.start("known-access", &format!("{MAPPED} say-pid sweep:2000:40000:1"));
    let (_target, pid) = (Background(target), number(&pid.trim().parse().unwrap()));
    let mut top = Background(
        scratch.faultscope("top --json").stdout(std::process::Stdio::piped()).spawn().unwrap(),
    );
    let frames = std::io::BufRead::lines(std::io::BufReader::new(top.0.stdout.take().unwrap()));
    let mut rates = frames.take(30).filter_map(|line| {
        let frame: Value = serde_json::from_str(&line.unwrap()).unwrap();
        items(&frame["processes"]).iter().find(|process| process["pid"] == pid)?["steps_per_second"]
            .as_f64()
    });
    // The target has 25 passes in each second of its CPU time, and may have to share its CPU.
    assert!(rates.any(|rate| (12.0..26.0).contains(&rate)));
    assert_eq!(status_field(pid as u32, "TracerPid").unwrap(), "0");
}

#[test]
#[cfg(not(feature = "guest"))]
fn llama_cpps_time_by_kind_of_tensor_agrees_with_its_evaluation_callback() {
    let scratch = Scratch::new();
    let libraries = std::env::var("FAULTSCOPE_TEST_LLAMA").unwrap();
    let source = format!("{libraries}/../../source/vendor/llama.cpp");
    scratch.compile(
        &std::fs::read_to_string(in_repository("tests/native/timed_nodes.c")).unwrap(),
        &format!("-O1 -o timed -I{source}/include -I{source}/ggml/include -L{libraries} -Wl,-rpath,{libraries} -lllama -lggml -lggml-base"),
    );
    let model = crate::engines::cached("models/smollm2-135m-q8_0.gguf");
    let report = scratch.traced(scratch.tracer("--sample-rate 3000 -- ./timed").arg(model));
    let timed = Vec::from_iter(report.stdout.lines().map(|line| {
        let (kind, time_ns) = line.split_once(' ').unwrap();
        (kind, time_ns.parse::<f64>().unwrap())
    }));
    assert_eq!(timed.len(), 8);
    let (all_ns, profile) =
        (timed.iter().map(|kind| kind.1).sum::<f64>(), &report.phase("decode")["cpu_profile"]);
    for (kind, time_ns) in timed {
        let share =
            real(&named(&profile["kinds"], kind)["cpu_ns"]) / real(&profile["weights"]["cpu_ns"]);
        println!("{kind}: {share:.3} sampled, {:.3} by the callback", time_ns / all_ns);
        assert!((share - time_ns / all_ns).abs() < 0.03, "{kind}");
    }
}
