use faultscope_phases::{Cue, marker};
use faultscope_trace::{Fact, PhaseSource};

use crate::measure::{
    Request,
    constructed::{MIB, TraceBuilder},
};

fn phase(run: &mut TraceBuilder, name: &str) {
    run.push(Fact::Phase { name: name.into(), source: PhaseSource::Uprobes, tokens: None });
}

/// A step that loads `mebibytes`, of a batch with these sequences and tokens.
fn step(run: &mut TraceBuilder, batch: &[(u32, u64)], mebibytes: u64) {
    phase(run, if batch.iter().any(|&(_, tokens)| tokens > 1) { "prefill" } else { "decode" });
    run.push(Fact::Sequences { tokens: batch.to_vec() });
    run.push(Fact::Step { tokens: Some(batch.iter().map(|(_, tokens)| tokens).sum()) });
    run.insert(0..mebibytes * MIB).push(Fact::StepEnd);
}

fn figures(request: &Request) -> (Option<u64>, Option<u64>, u64, bool) {
    (
        request.prompt_tokens,
        request.generated_tokens,
        request.loaded_bytes.unwrap() / MIB,
        request.overlaps,
    )
}

#[test]
fn concurrent_requests_share_their_steps_equally() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    let batches: [&[(u32, u64)]; 6] =
        [&[(3, 7)], &[(3, 1)], &[(2, 9), (3, 1)], &[(2, 1), (3, 1)], &[(2, 1)], &[(2, 5)]];
    batches.into_iter().for_each(|batch| step(&mut run, batch, 2));
    let requests = run.report().requests;
    let expected =
        [(Some(7), Some(4), 6, true), (Some(9), Some(3), 4, true), (Some(5), None, 2, false)];
    assert_eq!(Vec::from_iter(requests.iter().map(figures)), expected);
    assert_eq!(requests[0].time_to_first_token_ns, Some(2000));
}

#[test]
fn a_warm_up_is_no_request_and_a_cached_prompt_has_one_token() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    step(&mut run, &[(0, 2)], 0);
    run.push(Fact::Rename { name: "warmup".into() });
    for first in [4, 1] {
        phase(&mut run, "idle");
        run.insert(0..8 * MIB);
        [first, 1, 1].into_iter().for_each(|tokens| step(&mut run, &[(0, tokens)], 0));
    }
    let requests = run.report().requests;
    assert_eq!(
        Vec::from_iter(requests.iter().map(figures)),
        [(Some(4), Some(3), 0, false), (Some(1), Some(3), 0, false)]
    );
    assert_eq!(requests[0].id, "1");
}

#[test]
fn markers_name_requests_and_outrank_the_batches() {
    let mut run = TraceBuilder::with_file(64 * MIB);
    step(&mut run, &[(0, 5)], 0);
    for line in
        ["request a tokens=9", "answer a", "request b", "done a tokens=4", "done b", "done c"]
    {
        let Ok(Cue::Request(mark)) = marker::parse(line) else { panic!("{line}") };
        run.push(Fact::Request(mark)).insert(0..2 * MIB);
    }
    let requests = run.report().requests;
    let expected = [(Some(9), Some(5), 5, true), (None, None, 3, true), (None, None, 0, false)];
    assert_eq!(Vec::from_iter(requests.iter().map(figures)), expected);
    assert_eq!((&*requests[0].id, requests[0].time_to_first_token_ns), ("a", Some(2000)));
}

fn prompts_and_answers(run: &TraceBuilder) -> Vec<(Option<u64>, Option<u64>)> {
    run.report()
        .requests
        .iter()
        .map(|request| (request.prompt_tokens, request.generated_tokens))
        .collect()
}

#[test]
fn prompts_with_no_answer_are_a_request_each_unless_a_full_batch_parted_one() {
    let mut run = TraceBuilder::with_file(MIB);
    for batch in [(0, 9), (1, 7), (0, 5), (1, 512), (0, 512), (1, 4)] {
        step(&mut run, &[batch], 0);
    }
    run.push(Fact::Prompt { sequence: 1, is_from_start: true });
    step(&mut run, &[(1, 6)], 0);
    assert_eq!(
        Vec::from_iter(prompts_and_answers(&run).iter().map(|own| own.0.unwrap())),
        [9, 7, 5, 516, 512, 6]
    );
}

#[test]
fn branches_share_a_prompt_that_only_the_first_counts() {
    let mut run = TraceBuilder::with_file(MIB);
    step(&mut run, &[(0, 9)], 0);
    (0..3).for_each(|_| step(&mut run, &[(0, 1), (1, 1)], 0));
    assert_eq!(prompts_and_answers(&run), [(Some(9), Some(4)), (None, Some(4))]);
}

#[test]
fn a_load_counts_in_the_request_that_set_it_off_and_not_in_the_first_of_a_launch() {
    let mut run = TraceBuilder::with_file(MIB);
    for _ in 0..2 {
        phase(&mut run, "load");
        run.map().now_ns += 2_000_000_000;
        [5, 1].into_iter().for_each(|tokens| step(&mut run, &[(0, tokens)], 0));
    }
    let report = run.report();
    let seconds = |request: &Request| {
        [request.load_ns, request.time_to_first_token_ns.unwrap()].map(|ns| ns / 1_000_000_000)
    };
    assert_eq!(Vec::from_iter(report.requests.iter().map(seconds)), [[0, 0], [2, 2]]);
    assert_eq!((report.loads.len(), report.findings[0].id), (2, "reloading"));
}
