//! Scan patterns, with the kernel's readahead and without it.

use crate::support::*;

/// `model` must be 64 MiB, so that scans end at EOF: readahead still in flight cannot be evicted.
pub fn scans_are_named(scratch: &Scratch, model: &str) {
    // btrfs holds on to a page for a moment after it is read.
    let pass = "scan:0:64 sleep-ms:50 evict";
    let report = scratch.trace(
        &format!("--cold --model {model}"),
        &format!(
            "open:{model} map phase:forward {pass} \
             phase:repeated {pass} {pass} {pass} \
             phase:scattered scatter:300:1"
        ),
    );
    let patterns = ["forward", "repeated", "scattered"].map(|name| &report.phase(name)["pattern"]);
    assert_eq!(patterns, ["sequential", "loop", "random"]);
    assert!(report.phase("forward")["sequential_share"].as_f64().unwrap() > 0.95);
    let repeated = report.phase("repeated");
    assert_eq!(repeated["scans"]["direction"], "forward");
    assert!((repeated["scans"]["passes"].as_f64().unwrap() - 3.0).abs() < 0.1);
    assert_within(2.0, &repeated["reloaded_bytes"], number(&repeated["loaded_bytes"]));
    assert_within(2.0, &repeated["evicted_bytes"], number(&repeated["loaded_bytes"]));
}

#[test]
fn with_readahead() {
    scans_are_named(&Scratch::with_model(64), "model");
}

#[test]
fn without_readahead() {
    let actions = "open:model map no-readahead phase:forward scan:0:2 phase:backward scan-back:4:2 \
                   evict phase:scattered scatter:1000:4";
    let report = Scratch::with_model(16).trace("--cold --model model", actions);
    let directions =
        ["forward", "backward", "scattered"].map(|name| &report.phase(name)["scans"]["direction"]);
    assert_eq!(directions, ["forward", "backward", "none"]);
    assert_eq!(report.phase("forward")["scans"]["runs"], 1);
    assert_eq!(report.phase("scattered")["pattern"], "random");
}
