use faultscope_trace::{
    Fact,
    paging::{Calibration, Spread},
};

use super::*;
use crate::measure::constructed::{MIB, TraceBuilder};

fn memory(anonymous_bytes: u64) -> Fact {
    let target = Memory { anonymous_bytes, ..Memory::default() };
    Fact::Memory { target, system: None, threads: None }
}

/// 400 of 500 MiB in use, 100 MiB of heap, and 50 ms a token.
fn report(calibrated: bool) -> Report {
    let mut run = TraceBuilder::with_file(500 * MIB);
    run.map().boundary_sample(500 * MIB, 0..500 * MIB).phase("decode");
    for step in 1..=10 {
        run.at(step * 50_000_000, Fact::Step { tokens: Some(1) });
    }
    run.at(550_000_000, Fact::StepEnd).boundary_sample(400 * MIB, 0..500 * MIB);
    run.push(memory(100 * MIB));
    let steady = |bytes| Spread { low: bytes, expected: bytes, high: bytes };
    if calibrated {
        run.push(Fact::Calibration(Calibration {
            slice_bytes_per_second: None,
            readahead_bytes: None,
            paging_bytes_per_second: steady(2000 * MIB),
            bulk_bytes_per_second: steady(4000 * MIB),
            under_limit: true,
        }));
    }
    run.report()
}

#[test]
fn the_curve_follows_from_the_weights_the_heap_and_the_storage() {
    let fit = predict(&report(true), &[600 * MIB, 300 * MIB, 50 * MIB, 400 * MIB], None).unwrap();
    assert!((525 * MIB..527 * MIB).contains(&fit.ram_needed_bytes));
    let [killed, short, near, ample] = &fit.points[..] else { panic!() };
    assert!(!killed.runs && killed.cost.tokens_per_second.is_none());
    let bytes = short.cost.reloaded_bytes_per_token.unwrap();
    assert_eq!([bytes.low / MIB, bytes.expected / MIB], [200, 400]);
    assert_eq!(short.cost.tokens_per_second.unwrap().low, 4.0);
    assert_eq!(near.cost.reloaded_bytes_per_token.unwrap().expected / MIB, 325);
    assert!(short.pinned.reloaded_bytes_per_token.unwrap().expected < 233 * MIB);
    assert_eq!(ample.cost.reloaded_bytes_per_token.unwrap().high, 0);
    assert_eq!(ample.cost.tokens_per_second.unwrap().expected, 20.0);
}

#[test]
fn a_heap_that_is_freed_before_the_last_sample_still_counts() {
    let mut run = TraceBuilder::with_file(100 * MIB);
    run.map().boundary_sample(0, 0..100 * MIB).push(memory(50 * MIB)).phase("decode");
    run.push(memory(MIB)).boundary_sample(100 * MIB, 0..100 * MIB);
    assert!(predict(&run.report(), &[], None).unwrap().ram_needed_bytes > 150 * MIB);
}

#[test]
fn without_a_calibration_no_speed_is_guessed() {
    let fit = predict(&report(false), &[300 * MIB, 600 * MIB], None).unwrap();
    assert!(fit.points[0].cost.tokens_per_second.is_none());
    assert_eq!(fit.points[0].cost.unmeasured.0["tokens_per_second"], NOT_CALIBRATED);
    assert!(fit.points[1].cost.tokens_per_second.is_some());
}

#[test]
fn a_replay_of_a_cycle_loads_all_by_recency_and_little_at_best() {
    let mut run = TraceBuilder::with_experts(1, 16);
    run.phase("decode");
    (0..1000).for_each(|token| _ = run.route(0, &[token % 10]));
    let routes = run.report().routes.unwrap();
    let replay = replay::Replay::new(&routes, 0, 4096, Some(0));
    assert_eq!([replay.least_recent(9 * MIB), replay.kernel(5 * MIB)], [MIB; 2]);
    // The first ten tokens load their experts, and after them one token in nine does.
    assert_eq!(replay.optimum(9 * MIB), (10 + 990 / 9) * MIB / 1000);
    assert_eq!([replay.least_recent(10 * MIB), replay.pager(17 * MIB)], [10 * MIB / 1000; 2]);
    let with_readahead = replay::Replay::new(&routes, 0, 4096, Some(MIB));
    assert!(with_readahead.kernel(2 * MIB) > 2 * MIB);
}
