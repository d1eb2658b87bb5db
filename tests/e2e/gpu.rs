//! A GPU that keeps computing after the step function returns, and the RAM that it holds. The known
//! engine simulates the GPU; the field rows have a real Vulkan driver.

use std::fs;

use serde_json::Value;

use crate::support::*;

const MS: u64 = 1_000_000;
const LOAD: &str = "load-model open:model map";
const SOURCES: [&str; 3] = ["", "--backend perf", "--phase-source breakpoints"];

#[test]
fn a_step_lasts_until_its_results_are_in_and_not_through_a_pause() {
    let scratch = Scratch::with_model(32);
    let request = "queue:5:400 results queue:1:150 results queue:1:150 results sleep-ms:1200";
    for source in SOURCES {
        let report = on_adreno(&scratch, source, None, &format!("upload:0:32 {request} {request}"));
        assert_eq!(report.working_phases(), ["startup", "load", "prefill", "decode"], "{source}");
        for (phase, total_ms) in [("prefill", 800), ("decode", 600)] {
            let time_ns =
                report.steps(phase).iter().map(|step| number(&step["duration_ns"])).sum::<u64>();
            assert_within(15.0, &time_ns.into(), total_ms * MS);
            assert_within(15.0, &report.phase(phase)["device_wait_ns"], total_ms * MS);
        }
        assert_within(15.0, &report.phase("idle")["duration_ns"], 2400 * MS);
        assert_eq!(items(&report.json["requests"]).len(), 2);
        for request in items(&report.json["requests"]) {
            assert_within(15.0, &request["time_to_first_token_ns"], 400 * MS);
            assert_eq!(request["generated_tokens"], 3);
        }
        assert_eq!(report.finding_ids(), ["gpu-offload"]);
    }
}

#[test]
fn a_step_that_is_never_waited_for_ends_at_its_return_and_gives_no_speed() {
    let scratch = Scratch::with_model(32);
    let actions = format!("{LOAD} upload:0:32 queue:5:300 sleep-ms:1300 queue:1:200 results");
    let report = scratch.trace_engine("", &actions);
    let prefill = report.phase("prefill");
    assert!(number(&prefill["duration_ns"]) < 100 * MS, "{prefill}");
    assert_eq!(report.steps("prefill")[0]["unawaited"], true);
    assert!(prefill["tokens_per_second"].is_null() && prefill["tokens"] == 5);
    assert!(report.warns_of("did not wait for the device after 1 step of prefill"));
    assert_within(15.0, &report.steps("decode")[0]["duration_ns"], 200 * MS);
}

#[test]
fn a_software_device_is_timed_by_its_threads_and_its_weights_count_once() {
    let scratch = Scratch::with_model(64);
    let actions = format!("{LOAD} upload-to-heap:0:64 queue-on-threads:5:2000 sleep-ms:4000");
    let report = scratch.trace_engine("", &actions);
    assert_within(25.0, &report.steps("prefill")[0]["duration_ns"], 2000 * MS);
    assert!(report.phase("prefill")["tokens_per_second"].is_f64());
    let memory = &report.json["memory_breakdown"];
    assert_eq!(number(&memory["device_bytes"]), 64 * MIB);
    assert!(number(&memory["other_heap_bytes"]) < 4 * MIB, "{memory}");
    assert!(number(&memory["peak_heap_bytes"]) < 4 * MIB, "{memory}");
    assert_within(10.0, &fit(&scratch)["ram_needed_bytes"], 70 * MIB);
}

#[test]
fn a_fake_device_address_is_not_taken_for_the_heap_that_is_mapped_there() {
    let scratch = Scratch::with_model(32);
    let report = scratch.trace_engine("", &format!("{LOAD} upload-over-java-heap:0:32 decode:1"));
    let file = &report.json["files"][0];
    assert_eq!(["device_bytes", "copied_bytes"].map(|key| number(&file[key])), [32 * MIB, 0]);
}

fn fit(scratch: &Scratch) -> Value {
    scratch.printed("fit faultscope.trace --no-calibrate --json fit.json");
    scratch.json("fit.json")
}

/// Traces the engine on a fake phone, in a private mount namespace. Its GPU is /dev/null under
/// Adreno's name, and the driver's sysfs accounting charges the process `account_mebibytes`.
fn on_adreno(
    scratch: &Scratch,
    options: &str,
    account_mebibytes: Option<u64>,
    work: &str,
) -> Report {
    const MACHINE: &str = r#"mkdir -p dev && mount -t tmpfs none dev && touch dev/null dev/kgsl-3d0 &&
        mount --bind /dev/null dev/null && mount --bind /dev/null dev/kgsl-3d0 &&
        mount --move dev /dev && mount -t tmpfs none /sys/class && exec "$0" "$@""#;
    const ACCOUNT: &str = r#"own=/sys/class/kgsl/kgsl/proc/$$ && mkdir -p $own &&
        cp account/* $own; exec "$0" "$@""#;
    write_filled(&scratch.path("libOpenCL.so"), b"\x7fELF", 1);
    let _ = fs::remove_dir_all(scratch.path("account"));
    fs::create_dir(scratch.path("account")).unwrap();
    if let Some(mebibytes) = account_mebibytes {
        scratch.write("account/gpumem_unmapped", (mebibytes * MIB).to_string());
        scratch.write("account/gpumem_mapped", "0\n");
    }
    let mut tracer = scratch.tracer(&format!("{options} -- sh -c"));
    let actions = format!("open:/dev/kgsl-3d0 hold open:libOpenCL.so map-as-code {LOAD} {work}");
    tracer.arg(ACCOUNT).arg(program("known-engine")).args(words(&actions));
    let mut isolated = scratch.command("unshare");
    isolated
        .args(["--mount", "sh", "-c", MACHINE])
        .arg(tracer.get_program())
        .args(tracer.get_args());
    scratch.traced(&mut isolated)
}

#[test]
fn gpu_driver_memory_counts_for_fit_and_budgets_but_not_for_the_limit() {
    let scratch = Scratch::with_model(64);
    let work = "upload:0:64 queue:5:50 results queue:1:50 results queue:1:50 results";
    let report = on_adreno(&scratch, "--memory-limit 200M", Some(100), work);
    let memory = &report.json["memory_breakdown"];
    assert_eq!(
        ["device_bytes", "other_device_bytes"].map(|key| number(&memory[key])),
        [64 * MIB, 36 * MIB]
    );
    assert!(report.warns_of("does not hold the GPU's 100 MiB"));
    assert_within(10.0, &fit(&scratch)["ram_needed_bytes"], 107 * MIB);
    scratch.printed("budget faultscope.trace -o budget.toml");

    on_adreno(&scratch, "", Some(160), work);
    let output = scratch.output("check faultscope.trace --budget budget.toml");
    assert!(text(&output.stdout).contains("FAIL decode memory.device_bytes"), "{output:?}");

    let unreadable = on_adreno(&scratch, "", None, work);
    assert!(unreadable.total()["memory"]["device_bytes"].is_null());
    let fit = fit(&scratch);
    assert_eq!(number(&fit["device_bytes"]), 64 * MIB);
    assert!(fit["warnings"].to_string().contains("it needs more"), "{fit}");
}

#[test]
fn a_gpu_build_that_runs_on_the_cpu_is_no_offload_however_little_it_uses() {
    let scratch = Scratch::with_model(64);
    let token = "decode:1 scan:0:8 results";
    let work = format!("step-ms:60 decode:4 scan:0:8 results {token} {token} sleep-ms:1200");
    let report = on_adreno(&scratch, "", Some(4), &work);
    assert_eq!(report.finding_ids(), ["healthy"]);
    assert_within(2.0, &report.phase("decode")["working_set_bytes"], 8 * MIB);
    assert!(report.phase_names().contains(&"idle"));
    assert!(report.total()["device_wait_ns"].is_null());
    assert_eq!(report.total()["unmeasured"]["device_wait_ns"], "the engine computed on no device");
}
