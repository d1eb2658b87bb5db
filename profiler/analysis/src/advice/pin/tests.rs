use faultscope_trace::{Extent, Fact};

use super::*;
use crate::measure::constructed::{MIB, TraceBuilder, tensor};

/// Each tensor takes 20 MiB.
fn weights(names: &[&str]) -> Weights {
    let placed = (0..)
        .zip(names)
        .map(|(index, name)| tensor(name, index * 20 * MIB..(index + 1) * 20 * MIB));
    Weights {
        path: "/elsewhere/model".into(),
        size_bytes: names.len() as u64 * 20 * MIB,
        tensors: placed.collect(),
    }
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
fn a_start_needs_the_experts_but_not_an_untied_embedding() {
    let file = weights(&["token_embd.weight", "ffn_up_exps.weight", "output.weight"]);
    let offsets = first_uses(&file, None).into_iter().map(|bytes| bytes.start / MIB);
    assert_eq!(Vec::from_iter(offsets), Vec::from_iter((20..60).step_by(2)));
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
    let locked = plan.lockable(reserve_bytes(200 * MIB) + 150 * MIB);
    let streamed = Vec::from_iter((0..100).filter(|&place| plan.scan[place] >= locked));
    assert_eq!(streamed.len(), 25);
    assert!(streamed.windows(2).all(|pair| (2..=8).contains(&(pair[1] - pair[0]))), "{streamed:?}");
    assert_eq!(
        (plan.lockable(reserve_bytes(200 * MIB)), plan.lockable(HEADROOM_BYTES + 200 * MIB)),
        (0, 100)
    );
}

#[test]
fn a_trace_of_another_model_of_the_same_size_is_not_used() {
    let own = weights(&["vision.weight", "text.weight"]);
    let report =
        TraceBuilder::with_tensors(40 * MIB, own.tensors.clone()).insert(0..40 * MIB).report();
    assert_eq!(traced_file(&report, &own), Some(0));
    assert_eq!(traced_file(&report, &weights(&["text.weight", "vision.weight"])), None);
    assert_eq!(traced_file(&report, &Weights { path: "/tuned".into(), ..own }), None);
}

#[test]
fn without_experts_a_plan_holds_the_dense_weights_to_the_page() {
    let mut files = [weights(&["ffn_up_exps.weight", "attn_q.weight", "ffn_down_exps.weight"])];
    files[0].tensors[1] = tensor("attn_q.weight", 21 * MIB + 32..24 * MIB + 32);
    let plan = PinPlan::without_experts(&files, None, 4096);
    let bytes = Vec::from_iter(plan.chunks.iter().map(|chunk| chunk.bytes.clone()));
    assert_eq!(bytes, [21 * MIB..23 * MIB, 23 * MIB..24 * MIB + 4096]);
    assert_eq!([MIB, 3 * MIB, 4 * MIB].map(|bytes| plan.within(bytes)), [0, 1, 2]);
}

#[test]
fn a_file_drops_out_when_passes_go_by_without_it_and_is_back_at_its_first_fault() {
    let mut focus = Focus::new(&[200 * MIB, 400 * MIB, MIB]);
    let mut scan = |files: &[usize]| {
        for &file in files {
            (0..200 * (file as u64 + 1)).for_each(|mebibyte| focus.fault(file, mebibyte * MIB));
        }
        focus.files()
    };
    assert_eq!(scan(&[0, 1, 0, 1, 0, 1]), [true; 3], "the parts of one model");
    assert_eq!(scan(&[1]), [false, true, true]);
    assert_eq!(scan(&[0]), [true; 3]);
}
