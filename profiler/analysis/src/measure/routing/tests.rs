use faultscope_trace::Fact;

use crate::measure::constructed::{MIB, TraceBuilder};

#[test]
fn loads_are_needed_only_if_the_same_step_chose_their_expert() {
    let mut run = TraceBuilder::with_experts(2, 4);
    run.phase("prefill").route(0, &[0, 1]).insert(0..4 * MIB).route(1, &[0, 1]).phase("decode");
    // Readahead runs on from layer 0 into the first two experts of layer 1.
    run.route(0, &[1, 3])
        .insert(3 * MIB..6 * MIB)
        .route(1, &[1, 2])
        .insert(6 * MIB..6 * MIB + 4096);
    run.route(0, &[1, 2]).route(1, &[1, 2]);
    let report = run.report();
    let (layers, whole) = (report.routing.unwrap(), report.expert_use.unwrap());
    assert_eq!((&layers[0].uses, &layers[1].uses), (&vec![0, 2, 1, 1], &vec![0, 2, 2, 0]));
    assert_eq!(layers[0].misses, Some(vec![0, 0, 0, 1]));
    assert_eq!(layers[1].misses, Some(vec![0, 1, 0, 0]));
    assert_eq!((whole.tokens, whole.hits, whole.misses), (2, Some(6), Some(2)));
    assert_eq!((whole.needed_bytes, whole.wasted_bytes), (Some(2 * MIB + 4096), Some(MIB)));
    assert_eq!((whole.experts_per_token, whole.used_bytes_per_token), (2.0, 4 * MIB));
    assert_eq!((whole.busiest_quarter_share, report.warnings), (0.5, vec![]));
}

#[test]
fn routes_that_are_missing_are_said_to_be() {
    let warning = |run: &mut TraceBuilder| run.push(Fact::WantsRoutes).report().warnings.concat();
    assert!(warning(&mut TraceBuilder::with_file(MIB)).contains("no model has tensors of experts"));
    let mut run = TraceBuilder::with_experts(2, 4);
    assert!(warning(&mut run).contains("no route was seen") && run.report().routing.is_none());
    assert!(warning(run.route(0, &[0])).contains("no `decode` phase"));
    run.phase("decode").route(0, &[0]).route(1, &[9]).route(1, &[0]).route(7, &[0]);
    assert!(warning(&mut run).contains("1 of decode's 4 routes"));
}

#[test]
fn readahead_is_called_wasted_only_when_it_is_much_of_the_loading() {
    let is_found = |loaded_experts: u64| {
        let mut run = TraceBuilder::with_experts(1, 8);
        run.phase("decode");
        for _ in 0..64 {
            run.route(0, &[0, 1, 2, 3]).insert(0..loaded_experts * MIB).evict(0..8 * MIB);
        }
        run.report().findings.iter().any(|finding| finding.id == "wasted-readahead")
    };
    assert_eq!([4, 5, 7].map(is_found), [false, false, true]);
}
