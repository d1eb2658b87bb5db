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
