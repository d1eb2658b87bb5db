use faultscope_trace::{Fact, ModelFile, PhaseSource, Signal, WaitKind};

use super::{constructed::*, *};

fn phase<'a>(report: &'a Report, name: &str) -> &'a Row {
    &report.phase(name).unwrap().row
}

fn working_set(row: &Row) -> (u64, &'static str, Bound) {
    let method = row.measures.working_set_method.unwrap();
    (row.measures.working_set_bytes.unwrap(), method.method, method.bound)
}

#[test]
fn overlapping_waits_count_once_and_split_at_boundaries() {
    let mut run = TraceBuilder::with_file(MIB);
    run.major_fault(10_000..30_000, 0).major_fault(20_000..40_000, PAGE);
    run.at(50_000, Fact::Phase { name: "b".into(), source: PhaseSource::Markers, tokens: None });
    run.at(55_000, Fact::Step { tokens: Some(1) }).major_fault(5_000..60_000, 0);
    let report = run.report();
    assert_eq!(phase(&report, "startup").measures.counts.stall_ns, Some(45_000));
    assert_eq!(phase(&report, "b").measures.counts.stall_ns, Some(10_000));
    assert_eq!(report.phases[1].spans[0].steps[0].counts.stall_ns, Some(5_000));
}

#[test]
fn bytes_and_stall_split_among_tensors_by_the_byte() {
    let mut run = TraceBuilder::with_tensors(
        10_000,
        vec![tensor("a", 1000..3000), tensor("b", 3000..10_000)],
    );
    run.insert(0..3 * PAGE).wait(WaitKind::Populate, 1_000_000, 0..3 * PAGE);
    run.evict(0..PAGE).insert(0..PAGE);
    let total = run.report().total.row;
    let figures = |measures: &Measures| {
        let counts = &measures.counts;
        [counts.loaded_bytes, counts.reloaded_bytes, counts.stall_ns].map(Option::unwrap)
    };
    assert_eq!(figures(&total.measures), [14_096, 4096, 1_000_000]);
    assert_eq!(figures(&total.tensors[0].measures), [4000, 2000, 200_000]);
    assert_eq!(figures(&total.tensors[1].measures), [8096, 1096, 700_000]);
}

#[test]
fn percentiles_are_within_one_percent() {
    let mut run = TraceBuilder::with_file(MIB);
    for rank in 1..=1000 {
        run.major_fault(run.now_ns..run.now_ns + rank * 100_000, 0);
    }
    let total = run.report().total.row;
    let latency = total.measures.major_latency_ns.unwrap();
    for (got, expected) in [(latency.p50, 50e6), (latency.p90, 90e6), (latency.p99, 99e6)] {
        assert!((got as f64 / expected - 1.0).abs() < 0.01, "{got} against {expected}");
    }
    assert_eq!(latency.max, 100_000_000);
    let histogram = total.latency_histogram.unwrap();
    let first =
        LatencyBucket { from_ns: 64_000, below_ns: 128_000, major_faults: 1, minor_faults: 0 };
    assert_eq!(histogram[0], first);
    assert_eq!(histogram.iter().map(|bucket| bucket.major_faults).sum::<u64>(), 1000);
}

/// Loads half-MiB readahead windows of a 64 MiB file in the given order.
fn scan_of(windows: impl IntoIterator<Item = u64>) -> (Pattern, Scans) {
    let mut run = TraceBuilder::with_file(64 * MIB);
    for window in windows {
        let (start_ns, offset) = (run.now_ns, window * MIB / 2);
        run.insert(offset..offset + MIB / 2).major_fault(start_ns..start_ns + 2000, offset);
    }
    let measures = run.report().total.row.measures;
    (measures.pattern.unwrap(), measures.scans.unwrap())
}

#[test]
fn scans_are_named_by_their_order() {
    let forward = |runs, passes| Scans { runs, direction: Direction::Forward, passes };
    assert_eq!(scan_of(0..128), (Pattern::Sequential, forward(1, 1.0)));
    assert_eq!(scan_of((0..384).map(|n| n % 128)), (Pattern::Loop, forward(3, 3.0)));
    let eight_threads = (0..128).map(|n| n % 8 * 16 + n / 8);
    assert_eq!(scan_of(eight_threads).0, Pattern::Sequential);
    assert_eq!(scan_of((0..128).rev()).1.direction, Direction::Backward);
    let scattered = |windows: u64| (0..windows).map(move |n| n * 37 % windows);
    assert_eq!(scan_of(scattered(128)).0, Pattern::Random);
    assert_eq!(scan_of(scattered(128).chain(scattered(128))).0, Pattern::Random);
    assert_eq!(scan_of((64..128).chain(scattered(64))).0, Pattern::Mixed);
}

#[test]
fn the_working_set_says_how_far_it_can_be_trusted() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map().phase("first").boundary_sample(32 * MIB, 0..32 * MIB);
    run.phase("warm").boundary_sample(8 * MIB, 0..32 * MIB);
    run.phase("twice").boundary_sample(4 * MIB, 0..32 * MIB);
    run.phase("twice").boundary_sample(6 * MIB, 0..32 * MIB);
    run.phase("short").evict(0..16 * MIB).insert(32 * MIB..48 * MIB);
    run.boundary_sample(MIB, 16 * MIB..48 * MIB).phase("cut");
    let report = run.report();
    assert_eq!(working_set(phase(&report, "first")), (32 * MIB, "referenced", Bound::Upper));
    assert_eq!(working_set(phase(&report, "warm")), (8 * MIB, "referenced", Bound::Exact));
    assert_eq!(working_set(phase(&report, "twice")), (6 * MIB, "referenced", Bound::Lower));
    assert_eq!(working_set(phase(&report, "short")), (48 * MIB, "mapped-or-loaded", Bound::Upper));
    let cut = &phase(&report, "cut").measures;
    assert_eq!(cut.working_set_bytes, None);
    assert!(cut.unmeasured.0["working_set_bytes"].contains("not sampled"));
    assert!(!report.complete);
}

#[test]
fn an_upper_bound_never_passes_for_a_lower_one() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map()
        .evict(0..32 * MIB)
        .insert(32 * MIB..33 * MIB)
        .boundary_sample(MIB, 32 * MIB..64 * MIB)
        .phase("cut");
    let report = run.report();
    assert_eq!(
        working_set(phase(&report, "startup")),
        (64 * MIB, "mapped-or-loaded", Bound::Upper)
    );
    assert_eq!(working_set(&report.total.row), (64 * MIB, "whole-file", Bound::Upper));
}

#[test]
fn the_eviction_of_an_earlier_phases_pages_does_not_make_them_used() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map().boundary_sample(64 * MIB, 0..64 * MIB).phase("later");
    run.evict(0..32 * MIB).boundary_sample(MIB, 32 * MIB..64 * MIB);
    assert_eq!(working_set(phase(&run.report(), "later")), (MIB, "referenced", Bound::Lower));
}

#[test]
fn weights_on_a_gpu_have_no_working_set() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.push(Fact::GpuOpened { device: "/dev/nvidia0".into(), shares_ram: false })
        .push(Fact::GpuLibrary)
        .map();
    run.phase("load").boundary_sample(64 * MIB, 0..64 * MIB);
    run.phase("decode").step(1).boundary_sample(PAGE, 0..64 * MIB);
    let report = run.report();
    assert_eq!(working_set(phase(&report, "load")).0, 64 * MIB);
    assert!(phase(&report, "decode").measures.unmeasured.0["working_set_bytes"].contains("GPU"));
}

#[test]
fn token_counts_add_up_across_spans_and_steps() {
    let mut run = TraceBuilder::with_file(MIB);
    run.push(Fact::Phase { name: "a".into(), source: PhaseSource::Markers, tokens: Some(5) });
    run.step(2).push(Fact::Step { tokens: None });
    run.phase("b").phase("a").step(1).push(Fact::StepEnd);
    let report = run.report();
    assert_eq!((phase(&report, "a").tokens, phase(&report, "a").steps), (Some(8), 3));
    assert_eq!(phase(&report, "b").tokens, None);
    assert_eq!(report.phases[1].spans.len(), 2);
}

#[test]
fn without_a_model_nothing_is_zero() {
    let mut run = TraceBuilder::with_file(MIB);
    run.events.clear();
    let measures = run.phase("a").report().total.row.measures;
    assert_eq!((measures.counts.loaded_bytes, measures.pattern), (None, None));
    assert_eq!(measures.unmeasured.0["loaded_bytes"], "no model file was found");
}

#[test]
fn a_warm_phase_keeps_its_working_set_among_many_files() {
    let mut run = TraceBuilder::with_file(8 * MIB);
    let first = run.model_file().clone();
    for id in 1..100 {
        run.push(Fact::File(ModelFile { id, path: format!("part-{id}"), ..first.clone() }));
    }
    run.map().boundary_sample(8 * MIB, 0..8 * MIB);
    let report = run.phase("decode").boundary_sample(4 * MIB, 0..8 * MIB).report();
    let decode = &report.phase("decode").unwrap().row.measures;
    assert_eq!((decode.working_set_bytes, decode.unused_loaded_bytes), (Some(4 * MIB), None));
}

#[test]
fn scattered_windows_that_fill_a_file_are_no_scan() {
    let pattern = |windows: &[u64]| {
        let mut run = TraceBuilder::with_file(64 * MIB);
        for start in windows.iter().map(|window| window * 4 * MIB) {
            let began_ns = run.now_ns;
            (0..4).for_each(|part| _ = run.insert(start + part * MIB..start + (part + 1) * MIB));
            run.major_fault(began_ns..run.now_ns + 1000, start);
        }
        run.report().total.row.measures.pattern.unwrap()
    };
    assert_eq!(pattern(&[9, 2, 14, 5, 11, 0, 7, 15, 3, 12, 8, 1, 13, 6, 10, 4]), Pattern::Random);
    let mut among_threads = [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15];
    assert_eq!(pattern(&among_threads), Pattern::Sequential);
    // As when a tied embedding table, which comes first in the file, is read last.
    among_threads.rotate_left(4);
    assert_eq!(pattern(&among_threads), Pattern::Sequential);
}

/// A run in which every metric that needs a signal has a value, with `facts` at its end.
fn eventful_run(facts: impl IntoIterator<Item = Fact>) -> Report {
    let mut run = TraceBuilder::with_file(MIB);
    run.model_file().cached_bytes = Some(0);
    run.map().insert(0..MIB).major_fault(10_000..20_000, 0).evict(0..PAGE);
    run.push(Fact::FollowsCopies).boundary_sample(MIB, 0..MIB);
    facts.into_iter().for_each(|fact| _ = run.push(fact));
    run.at(1_000_000, Fact::StepEnd).report()
}

fn missing(signal: Signal) -> Fact {
    Fact::Missing { signal, reason: "not recorded".into() }
}

#[test]
fn a_metric_is_null_exactly_when_a_signal_that_it_needs_is_missing() {
    let total = |report: Report| serde_json::to_value(report.total).unwrap();
    let whole = total(eventful_run([]));
    for signal in [Signal::Faults, Signal::Insertions, Signal::Evictions, Signal::PageTables] {
        let without = total(eventful_run([missing(signal)]));
        for metric in Metric::ALL.iter().filter(|&&metric| metric != Metric::UnusedLoaded) {
            let field = metric.field();
            assert!(whole.get(field).is_some(), "{field} is no key of the JSON");
            if metric.signals().contains(&signal) {
                assert!(!whole[field].is_null() && without[field].is_null(), "{field}");
                assert_eq!(without["unmeasured"][field], "not recorded");
            } else {
                assert_eq!(without[field], whole[field], "{field} without {signal:?}");
            }
        }
    }
}

#[test]
fn each_metric_reads_the_figure_under_its_key() {
    let row = eventful_run([]).total.row;
    let json = serde_json::to_value(&row).unwrap();
    for metric in Metric::COMPARABLE {
        let figure = metric.key().split('.').fold(&json, |json, part| &json[part]);
        assert_eq!(metric.of(&row).ok(), figure.as_f64(), "{metric:?}");
    }
}

#[test]
fn the_keys_of_a_version_1_trace_give_the_report_that_its_signals_would() {
    let faults = "major_faults minor_faults blocked_minor_faults other_major_faults \
                  other_minor_faults faults_without_event major_latency_ns latency_histogram stall_ns";
    for (signal, keys) in [
        (Signal::Faults, faults),
        (Signal::Insertions, "loaded_bytes reloaded_bytes sequential_share pattern scans"),
        (Signal::Evictions, "evicted_bytes"),
        (Signal::PageTables, "working_set_bytes"),
        (Signal::Command, "exit_code signal killed_for_memory rusage cold memory_limit_bytes"),
        (Signal::FileState, "access filesystem cached_at_start_bytes"),
        (Signal::FileHeaders, "format"),
        (
            Signal::Kernel,
            "other_major_faults other_minor_faults latency_histogram cold page_size exit_code",
        ),
    ] {
        let by_key = keys
            .split_whitespace()
            .map(|key| Fact::Unmeasured { key: key.into(), reason: "not recorded".into() });
        let [old, new, whole] =
            [eventful_run(by_key), eventful_run([missing(signal)]), eventful_run([])]
                .map(|report| serde_json::to_value(report).unwrap());
        assert!(old == new && old != whole, "{signal:?}");
    }
}

#[test]
fn an_evictor_is_named_for_the_latest_bursts_however_many_came_before() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    for burst in 1..=20 {
        run.at(burst * 2_000_000_000, Fact::StepEnd).evict(0..(burst + 1) * MIB);
    }
    run.push(Fact::Evictor { name: "cp".into(), is_target: false, bytes: (20 + 21) * MIB });
    let named = run.report().evictions.into_iter().filter(|eviction| eviction.task.is_some());
    assert_eq!(Vec::from_iter(named.map(|eviction| eviction.bytes / MIB)), [20, 21]);
}
