use faultscope_text::input;
use faultscope_trace::{Fact, Outcome};

use super::*;
use crate::measure::constructed::{MIB, TraceBuilder};

/// Decodes 4 tokens, each of which loads the same `mebibytes` in one 2 ms fault.
fn run(mebibytes: u64) -> TraceBuilder {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map().phase("decode");
    for _ in 0..4 {
        let start = run.step(1).insert(0..mebibytes * MIB).now_ns;
        run.major_fault(start..start + 2_000_000, 0).evict(0..mebibytes * MIB);
    }
    run
}

fn ended(mut run: TraceBuilder, exit_code: i32) -> Report {
    run.push(Fact::End(Outcome { exit_code: Some(exit_code), ..Outcome::default() })).report()
}

fn finished(mebibytes: u64) -> Report {
    ended(run(mebibytes), 0)
}

fn failures(budget: &str, report: &Report) -> Vec<String> {
    let verdict = budget::parse(&input::decode(budget.as_bytes()).unwrap()).unwrap().judge(report);
    let failed = verdict.checks.iter().filter(|check| !check.passed);
    let failed = Vec::from_iter(
        failed.map(|check| format!("{} {}: {}", check.phase, check.key, check.detail)),
    );
    assert_eq!(verdict.passed, failed.is_empty());
    failed
}

fn passes(baseline: &Report, report: &Report, tolerances: &[&str]) -> bool {
    let tolerances = Vec::from_iter(tolerances.iter().map(|text| text.parse().unwrap()));
    baseline::gate(baseline, report, &tolerances).judge(report).passed
}

#[test]
fn a_budget_reads_the_same_however_it_was_saved() {
    let clean = "[phase.decode]\nmajor_faults = 4\nmajor_latency_ns.p99 = \"2.5ms\"\nper_token.reloaded_bytes = \"7.5MiB\"\n";
    for saved in [
        clean.to_owned(),
        format!("\u{feff}Limits for the nightly run\r\n\r\n{}", clean.replace('\n', "\r\n\r\n")),
        clean.to_uppercase(),
        clean.replace(".5", ",5").replace('\n', ";\n"),
        clean.replace('"', ""),
    ] {
        assert_eq!(failures(&saved, &finished(10)), [""; 0], "{saved}");
        assert!(
            failures(&saved, &finished(12))[0]
                .ends_with("per_token.reloaded_bytes: 9 MiB is over the limit of 7.5 MiB"),
            "{saved}"
        );
    }
    for (unclear, cause) in [
        ("[total]\nmajor_faults = 1,500", "1500 or 1.5"),
        ("[total]\nmajor_faults 4", "line 2"),
        ("major_faults: 4\n[total]\nminor_faults = 4", "line 1"),
        ("# empty", "no limit"),
        ("[total]\nstall_ns = \"5MiB\"", "a time"),
    ] {
        let error = budget::parse(unclear).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_gate_never_passes_by_accident() {
    let sound = finished(10);
    for (budget, reason) in [
        ("[total]\nmajor_fault = 9", "unknown key; did you mean `major_faults`?"),
        ("[totals]\nmajor_faults = 9", "did you mean `total`?"),
        ("major_faults = 9", "limits go under"),
        ("[phase.prefill]\nmajor_faults = 9", "no phase prefill"),
        ("[total]\nenergy_joules = 9", "not measured: no power sensor"),
        ("[phase.startup]\nper_token.major_faults = 9", "no token count"),
        ("[total]\ntokens_per_second = 1e9", "write min.tokens_per_second"),
        ("[total]\nmin.tokens = 5", "4 is under the minimum of 5"),
    ] {
        assert!(failures(budget, &sound).concat().contains(reason), "{budget}");
    }
    let mut lossy = run(10);
    lossy.push(Fact::Lost { cause: "ring full".into(), count: 3 });
    for (report, reason) in [
        (run(10).report(), "incomplete"),
        (ended(lossy, 0), "3 events lost"),
        (ended(run(10), 143), "status 143"),
        (ended(TraceBuilder::with_file(MIB), 0), "no use of a model"),
    ] {
        assert!(
            failures("[total]\nmajor_faults = 9", &report).concat().contains(reason),
            "{reason}"
        );
        assert!(!passes(&report, &sound, &[]));
    }
}

#[test]
fn a_baseline_allows_its_tolerance_and_warns_of_another_kernel() {
    let (before, mut after) = (finished(20), finished(24));
    let passes = |tolerances: &[&str], after: &Report| passes(&before, after, tolerances);
    assert!(passes(&[], &finished(21)) && !passes(&[], &after));
    assert!(
        passes(&["25%"], &after) && passes(&["loaded_bytes=off", "reloaded_bytes=12MiB"], &after)
    );
    assert!(!passes(&["25%", "energy_joules=5%"], &after));
    after.system.kernel = Some("6.12".into());
    assert!(
        baseline::gate(&before, &after, &[]).warnings[0]
            .contains("kernel unknown and this trace from 6.12")
    );
}

#[test]
fn a_baseline_without_a_gpu_warns_of_it_only_if_the_run_has_one() {
    let (before, mut after) = (finished(20), finished(20));
    let warns = |after: &Report| {
        baseline::gate(&before, after, &[]).warnings.concat().contains("memory.device_bytes")
    };
    assert!(!warns(&after));
    after.total.row.memory.get_or_insert_default().device_bytes = Some(MIB);
    assert!(warns(&after));
}

#[test]
fn a_first_budget_leaves_room_for_the_spread_and_no_more() {
    let budget = first_budget::write(&[finished(10), finished(12)], None).unwrap();
    assert_eq!(failures(&budget, &finished(16)), [""; 0]);
    let over = failures(&budget, &finished(17));
    assert!(over.iter().any(|failure| failure.starts_with("decode loaded_bytes")), "{over:?}");
}

#[test]
fn a_run_that_did_less_work_fails() {
    let whole = finished(10);
    let budget = first_budget::write(&[finished(10)], None).unwrap();
    let mut short = finished(10);
    short.total.row.tokens = Some(3);
    assert_eq!(failures(&budget, &short), ["total min.tokens: 3 is under the minimum of 4"]);

    assert!(!passes(&whole, &short, &[]) && passes(&whole, &short, &["tokens=25%"]));
    let mut interrupted = ended(run(10), 130);
    interrupted.ended_on_request = true;
    assert!(!passes(&whole, &interrupted, &[]) && passes(&interrupted, &short, &[]));
}

#[test]
fn a_wider_tolerance_is_never_stricter() {
    let (before, mut after) = (finished(10), finished(10));
    after.total.row.measures.counts.major_faults = Some(6);
    assert!(passes(&before, &after, &["20%"]));
}

#[test]
fn a_warm_run_against_a_cold_budget_is_warned_of() {
    let mut cold = finished(10);
    cold.cold = Some(true);
    let gate = budget::parse(&first_budget::write(&[cold], None).unwrap()).unwrap();
    let verdict = gate.judge(&finished(10));
    assert!(verdict.warnings[0].contains("cold = true and this trace false"));
    let json = serde_json::to_string(&verdict).unwrap();
    assert!(json.contains(r#""value":4,"limit":12"#), "{json}");
}

#[test]
fn a_diff_names_a_failed_run_and_what_it_lacks() {
    let diff = diff::Diff::of([&finished(10), &ended(TraceBuilder::with_file(MIB), 1)], None);
    assert_eq!(diff.warnings, ["in B, the command failed with status 1"]);
    let tokens = diff.total.measures.iter().find(|change| change.metric == Metric::Tokens).unwrap();
    assert!(tokens.unmeasured.0["b"].contains("no token count"));
}

#[test]
fn nothing_that_may_be_a_limit_is_dropped_as_a_title() {
    let under = |first: &str| budget::parse(&format!("{first}\n[total]\nmajor_faults = 9"));
    for first in [
        "total.major_faults < 1",
        "Major faults 10 at most",
        "decode stall: 5ms",
        "Decode at most 5 MiB",
        "pattern resident",
        "total.stall_ns",
        "re-read ≤ none",
    ] {
        assert!(under(first).err().unwrap().to_string().starts_with("line 1, "), "{first}");
    }
    let titled = under("Nightly limits, 2nd try").unwrap().judge(&finished(1));
    assert!(
        titled.warnings[0].starts_with("the budget's line 1, `Nightly"),
        "{:?}",
        titled.warnings
    );
}

#[test]
fn an_upper_bound_cannot_show_that_a_minimum_is_met() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map().phase("decode").boundary_sample(32 * MIB, 0..32 * MIB);
    let failed = failures("[phase.decode]\nmin.working_set_bytes = '8MiB'", &ended(run, 0));
    assert!(failed[0].ends_with("is only an upper bound, so it may be under 8 MiB"), "{failed:?}");
}
