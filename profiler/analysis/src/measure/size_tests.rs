//! What must hold of any run, and of runs with very many steps or tensors.

use faultscope_trace::{Extent, Fact};
use proptest::prelude::*;

use super::{
    Bound, Listing, Report, Row,
    constructed::{MIB, PAGE, TraceBuilder, tensor},
    timeline::MAX_SPANS,
};
use crate::gate::diff::Diff;

/// Each action is a kind and a range of mebibytes.
fn run_of(actions: &[(u8, u64, u64)]) -> TraceBuilder {
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map();
    for &(kind, start, length) in actions {
        let bytes = start * MIB..(start + length) * MIB;
        match kind {
            0..=2 => run
                .boundary_sample(length * MIB / u64::from(kind + 1), bytes)
                .phase(["a", "b", "idle"][start as usize % 3]),
            3 => run.phase("b"),
            4 => run.insert(bytes),
            5 => run.evict(bytes),
            6 => run.major_fault(run.now_ns..run.now_ns + 500 * length + 1, bytes.start),
            7 => run.push(Fact::Aged(Extent::new(0, bytes))),
            8 => run.push(Fact::Reclaimed),
            9 => run.push(Fact::Held { duration_ns: 300 * length }),
            _ => run.step(length),
        };
    }
    run.boundary_sample(0, 0..0);
    run
}

fn figures(report: &Report) -> Vec<[Option<u64>; 5]> {
    let rows = report.rows().map(|(_, row)| {
        let (counts, rate) = (&row.measures.counts, row.tokens_per_second.map(f64::to_bits));
        [Some(row.steps), row.tokens, rate, counts.stall_ns, counts.loaded_bytes]
    });
    rows.collect()
}

proptest! {
    #[test]
    fn a_part_never_exceeds_its_whole(actions in prop::collection::vec((0..11u8, 0..32u64, 0..32u64), 0..40)) {
        let report = run_of(&actions).report();
        let total = &report.total.row;
        for (name, row) in report.rows() {
            prop_assert!(row.held_ns <= row.duration_ns, "{name}");
            prop_assert!(row.measures.counts.stall_ns <= Some(row.duration_ns), "{name}");
            prop_assert!(row.measures.working_set_bytes <= Some(64 * MIB), "{name}");
            let pairs = [
                (row.measures.working_set_bytes, total.measures.working_set_bytes),
                (row.files[0].measures.working_set_bytes, total.files[0].measures.working_set_bytes),
                (row.weights_in_use.map(|used| used.0), total.weights_in_use.map(|used| used.0)),
                (row.measures.counts.loaded_bytes, total.measures.counts.loaded_bytes),
            ];
            prop_assert!(pairs.iter().all(|(part, whole)| whole.is_none() || part <= whole), "{name}: {pairs:?}");
        }
    }

    #[test]
    fn merging_steps_changes_no_figure_of_a_phase(actions in prop::collection::vec((3..40u8, 0..32u64, 0..32u64), 0..200)) {
        let run = run_of(&actions);
        let merged = run.report_with(Listing { step_rows: 8, ..Listing::FULL });
        prop_assert_eq!(figures(&merged), figures(&run.report()));
    }
}

#[test]
fn the_oldest_steps_are_merged_and_the_newest_kept() {
    let mut run = TraceBuilder::with_file(MIB);
    run.phase("decode");
    (0..10_000).for_each(|_| _ = run.step(1).push(Fact::StepEnd));
    let report = run.report_with(Listing { step_rows: 100, ..Listing::FULL });
    let steps = &report.phases[1].spans[0].steps;
    assert!(
        steps.len() <= 100
            && steps[2].merged_steps > Some(100)
            && steps[steps.len() - 20].merged_steps.is_none()
    );
    assert_eq!(steps.iter().map(|step| step.duration_ns).sum::<u64>(), 10_000 * 1000);
    assert_eq!((report.phases[1].row.steps, report.phases[1].row.tokens), (10_000, Some(10_000)));
}

#[test]
fn of_very_many_tensors_the_idle_are_shed_and_no_phase() {
    let run_loading = |page: u64| {
        let tensors = (0..100_000)
            .map(|index| tensor(&format!("t{index}"), index * PAGE..(index + 1) * PAGE));
        let mut run = TraceBuilder::with_tensors(100_000 * PAGE, tensors.collect());
        run.phase("load").phase("warmup").phase("prefill").phase("decode");
        run.insert(page * PAGE..(page + 1) * PAGE);
        run
    };
    let [report, other] = [99_999, 7].map(|page| run_loading(page).report());
    for report in [&report, &run_loading(99_999).report_with(Listing::SUMMARY)] {
        let decode = &report.phase("decode").unwrap().row;
        assert_eq!((&*decode.tensors[0].name, decode.unlisted_tensors), ("t99999", Some(99_999)));
    }
    let diff = Diff::of([&report, &other], None);
    assert!(diff.tensors.len() == 2 && diff.tensors.iter().all(|tensor| tensor.only_in.is_none()));
}

#[test]
fn cleared_accessed_bits_make_a_bound() {
    let working_set = |fact: Fact| {
        let mut run = TraceBuilder::with_file(64 * MIB);
        run.map()
            .boundary_sample(0, 0..64 * MIB)
            .phase("scan")
            .push(fact)
            .boundary_sample(0, 0..64 * MIB);
        let measures = &run.report().phases[1].row.measures;
        (measures.working_set_bytes.unwrap(), measures.working_set_method.unwrap().bound)
    };
    assert_eq!(working_set(Fact::StepEnd), (0, Bound::Exact));
    assert_eq!(working_set(Fact::Aged(Extent::new(0, 0..16 * MIB))), (16 * MIB, Bound::Upper));
    assert_eq!(working_set(Fact::Reclaimed), (0, Bound::Lower));
}

/// Each request loads one mebibyte in its prefill, and waits through the end of that into decode.
#[test]
fn merging_spans_changes_no_sum_of_a_phase() {
    let requests = MAX_SPANS as u64 * 5 / 8;
    let mut run = TraceBuilder::with_file(64 * MIB);
    run.map();
    for request in 0..requests {
        let start = request % 64 * MIB;
        run.boundary_sample(0, 0..64 * MIB).phase("prefill").step(5);
        run.insert(start..start + MIB).boundary_sample(MIB, 0..64 * MIB).phase("decode");
        run.major_fault(run.now_ns - 300..run.now_ns + 700, start);
        run.step(1).push(Fact::StepEnd);
        let used = if request == requests / 2 { 9 * MIB } else { 2 * MIB };
        run.boundary_sample(used, 0..64 * MIB).phase("idle");
    }
    let report = run.report();
    let [prefill, decode, idle] =
        ["prefill", "decode", "idle"].map(|name| report.phase(name).unwrap());
    let sums = |row: &Row| {
        let counts = &row.measures.counts;
        [Some(row.duration_ns), row.tokens, counts.stall_ns, counts.loaded_bytes]
    };
    assert_eq!(sums(&prefill.row), [4000, 5, 300, MIB].map(|each| Some(each * requests)));
    assert_eq!(sums(&decode.row), [4700, 1, 700, 0].map(|each| Some(each * requests)));
    assert_eq!(decode.row.tokens_per_second, Some(1e6));
    let measures = &decode.row.measures;
    assert_eq!(measures.working_set_bytes, Some(9 * MIB));
    assert_eq!(measures.working_set_method.unwrap().bound, Bound::Lower);
    assert!(prefill.spans.len() + decode.spans.len() + idle.spans.len() < MAX_SPANS);
    let counts = decode.spans.iter().map(|span| span.merged_spans.unwrap_or(1));
    assert_eq!(counts.sum::<u64>(), requests);
    let merged = decode.spans.iter().find(|span| span.merged_spans.is_some()).unwrap();
    assert!(merged.merged_times.iter().all(|time| time.end - time.start == 4700));
    assert_eq!(merged.merged_spans, Some(merged.merged_times.len() as u64));
}
