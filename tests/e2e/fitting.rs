//! `fit`, against what the kernel then does. `cargo xtask bench-fit` checks its speeds closely.

use serde_json::Value;

use crate::{bad_input::assert_refused, engines::llama_in, support::*};

#[test]
fn the_ram_needed_is_what_is_used_and_not_what_is_mapped() {
    let scratch = Scratch::with_model(128);
    let tokens = "step:1 scan:0:96 ".repeat(4);
    let ample = scratch.trace(
        "--calibrate",
        &format!("open:model map allocate:24 scan:0:96 phase:decode {tokens}"),
    );
    let before = scratch.path("faultscope.trace").metadata().unwrap().len();
    scratch.printed("fit faultscope.trace --json fit.json");
    let needed = number(&scratch.json("fit.json")["ram_needed_bytes"]);
    assert!((120 * MIB..135 * MIB).contains(&needed), "{needed}");
    assert_eq!(scratch.path("faultscope.trace").metadata().unwrap().len(), before);

    let mut verify = scratch.faultscope(&format!(
        "fit faultscope.trace --json fit.json --verify --at 16M --at 50% --at {needed} --"
    ));
    run(verify
        .arg(program("known-access"))
        .args(words(&format!("open:model map allocate:24 scan:0:96 phase:decode {tokens}"))));
    let fit = scratch.json("fit.json");
    let [killed, short, enough] = items(&fit["points"]) else { panic!("{fit}") };
    assert_eq!(killed["runs"], false);
    let [low, high] = ["low", "high"].map(|end| number(&short["reloaded_bytes_per_token"][end]));
    let measured = number(&short["measured"]["reloaded_bytes_per_token"]);
    assert!((low..high + 4 * MIB).contains(&measured) && low > 50 * MIB, "{short}");
    assert!(
        real(&short["tokens_per_second"]["expected"]) > 0.0
            && fit["calibration"]["under_limit"] == true
    );
    assert!(number(&enough["measured"]["reloaded_bytes_per_token"]) < MIB);

    // With enough memory a token takes what it did in the trace, less any stall.
    let decode = ample.phase("decode");
    let computing = (real(&decode["tokens"]) / real(&decode["tokens_per_second"])
        - decode["stall_ns"].as_f64().unwrap_or(0.0) / 1e9)
        / real(&decode["tokens"]);
    let seconds = |point: &Value, end: &str| 1.0 / real(&point["tokens_per_second"][end]);
    assert!((seconds(enough, "expected") / computing - 1.0).abs() < 0.01, "{enough}");
    // With too little, a token also waits for storage at the calibrated speed.
    let reading = real(&short["reloaded_bytes_per_token"]["expected"])
        / real(&fit["calibration"]["paging_bytes_per_second"]["expected"]);
    assert!((reading..reading + computing).contains(&seconds(short, "expected")), "{fit}");
    // The disk is shared, so the measured speed can show only a gross error in the calibration.
    let plausible = seconds(short, "high") / 10.0..seconds(short, "low") * 10.0;
    assert!(plausible.contains(&(1.0 / real(&short["measured"]["tokens_per_second"]))), "{short}");
}

#[test]
fn a_trace_that_cannot_tell_says_why() {
    let scratch = Scratch::with_model(4);
    scratch.trace("--working-set off", "open:model map phase:decode step:1 scan:0:4");
    assert_refused(&mut scratch.faultscope("fit faultscope.trace"), 2, &["--working-set is off"]);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_runs_in_what_fit_calls_enough() {
    let scratch = Scratch::new();
    llama_in(&scratch, "", "");
    assert!(scratch.printed("fit faultscope.trace --json fit.json").contains("This storage reads"));
    let kept = scratch.replay("faultscope.trace");
    assert!(kept.json["calibration"].is_object() && kept.json["complete"] == true);
    // Caches the engine's libraries outside the limit again.
    llama_in(&Scratch::new(), "", "-n 1");
    let limited = llama_in(
        &scratch,
        &format!("--memory-limit {}", scratch.json("fit.json")["ram_needed_bytes"]),
        "",
    );
    let decode = limited.phase("decode");
    assert!(
        number(&decode["reloaded_bytes"]) / number(&decode["tokens"])
            < number(&limited.json["files"][0]["size_bytes"]) / 100
    );
}
