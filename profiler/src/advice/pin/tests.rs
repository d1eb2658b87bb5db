use super::*;
use crate::{
    analysis::constructed::{MIB, TraceBuilder, tensor},
    trace::{Extent, Fact},
};

/// Each tensor takes 20 MiB.
fn weights(names: &[&str]) -> Weights {
    let placed = (0..)
        .zip(names)
        .map(|(index, name)| tensor(name, index * 20 * MIB..(index + 1) * 20 * MIB));
    Weights { size_bytes: names.len() as u64 * 20 * MIB, tensors: placed.collect() }
}

fn tensors_in_order(plan: &PinPlan) -> Vec<u64> {
    let mut order = Vec::from_iter(plan.chunks.iter().map(|chunk| chunk.bytes.start / (20 * MIB)));
    order.dedup();
    order
}

#[test]
fn dense_weights_come_before_experts_and_an_untied_embedding() {
    let files = [weights(&["token_embd.weight", "ffn_up_exps.weight", "output.weight"])];
    let plan = PinPlan::new(&files, None, true);
    assert_eq!((tensors_in_order(&plan), plan.scan.len()), (vec![2, 1, 0], 10));
    assert_eq!(PinPlan::new(&[weights(&["token_embd.weight"])], None, true).scan.len(), 10);
}

#[test]
fn a_trace_shows_what_names_do_not() {
    let files = [weights(&["vision.weight", "text.weight"])];
    let mut run = TraceBuilder::with_tensors(40 * MIB, files[0].tensors.clone());
    run.push(Fact::SamplesPages).map().boundary_sample(0, 0..0).phase("decode");
    run.push(Fact::Dropped(Extent::new(0, 0..40 * MIB)))
        .boundary_sample(20 * MIB, 20 * MIB..40 * MIB);
    let plan = PinPlan::new(&files, Some(&run.report()), true);
    assert_eq!((tensors_in_order(&plan), plan.scan.len()), (vec![1, 0], 10));
}

#[test]
fn streamed_chunks_are_spread_over_the_scan() {
    let plan = PinPlan::new(&[weights(&["a"; 10])], None, true);
    let locked = plan.lockable(RESERVE_BYTES + 150 * MIB);
    let streamed = Vec::from_iter((0..100).filter(|&place| plan.scan[place] >= locked));
    assert_eq!(streamed.len(), 25);
    assert!(streamed.windows(2).all(|pair| (2..=8).contains(&(pair[1] - pair[0]))), "{streamed:?}");
    assert_eq!((plan.lockable(RESERVE_BYTES), plan.lockable(HEADROOM_BYTES + 200 * MIB)), (0, 100));
}
