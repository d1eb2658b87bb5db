//! Constructed runs of a model of 16 layers, sampled each millisecond.

use faultscope_trace::{
    CpuSample, EventKind, Fact, MemorySpeed, MemorySpeeds, Place, Shape, Tensor, Work,
};

use crate::measure::{
    Report,
    constructed::{MIB, TraceBuilder, tensor},
};

const MS: u64 = 1_000_000;
const LAYERS: u64 = 16;

/// Each layer has one tensor of 4 MiB. Then comes `last`, of the same size.
fn model(layer_name: &str, experts: u64, last: &str) -> TraceBuilder {
    let bytes = |index: u64| index * 4 * MIB..(index + 1) * 4 * MIB;
    let layers = (0..LAYERS).map(|layer| Tensor {
        layer: Some(layer as u32),
        shape: vec![experts, 1, 1],
        ..tensor(&format!("blk.{layer}.{layer_name}"), bytes(layer))
    });
    let mut run =
        TraceBuilder::with_tensors(68 * MIB, layers.chain([tensor(last, bytes(LAYERS))]).collect());
    run.at(MS, Fact::Mapped(faultscope_trace::Extent::new(0, 0..68 * MIB)));
    run.now_ns = 10 * MS;
    run
}

/// Passes over the first `mebibytes`, each of which takes `duration_ms`.
fn pass(run: &mut TraceBuilder, count: u64, duration_ms: u64, mebibytes: u64) {
    for sample in 0..count * duration_ms {
        let offset = (2 * (sample % duration_ms) + 1) * mebibytes * MIB / (2 * duration_ms);
        let work = Work::Weights(Place { file: 0, offset });
        run.at(
            run.now_ns + MS,
            EventKind::Cpu(CpuSample { tid: 1, period_ns: MS, timer: 0, work }),
        );
    }
}

fn with_memory(run: &mut TraceBuilder, bytes_per_second: u64, cache_bytes: u64) -> Report {
    let speed =
        MemorySpeed { threads: 1, bytes_per_second, best_bytes_per_second: bytes_per_second };
    run.push(Fact::MemorySpeeds(MemorySpeeds {
        by_threads: vec![speed],
        cache_bytes: Some(cache_bytes),
    }))
    .report()
}

fn steps(report: &Report) -> Vec<(&str, u64)> {
    report.phases.iter().map(|phase| (phase.name.as_str(), phase.row.steps)).collect()
}

#[test]
fn a_language_model_warms_up_and_then_has_a_prompt_and_an_answer_for_each_request() {
    let mut run = model("weight", 1, "output.weight");
    pass(&mut run, 1, 34, 68);
    for _ in 0..2 {
        pass(&mut run, 2, 340, 68);
        pass(&mut run, 10, 34, 68);
        run.now_ns += 2000 * MS;
    }
    let report = run.report();
    assert_eq!(
        steps(&report),
        [("startup", 0), ("load", 0), ("warmup", 1), ("prefill", 4), ("decode", 20), ("idle", 0)]
    );
    assert_eq!(
        (report.phase_source, report.total.row.tokens, report.requests.len()),
        ("scan", None, 2)
    );
    for request in &report.requests {
        assert!(request.time_to_first_token_ns.unwrap().abs_diff(680 * MS) < 2 * MS);
        assert_eq!((request.prompt_tokens, request.generated_tokens), (None, None));
    }
}

#[test]
fn an_embedding_table_that_is_only_looked_up_shows_no_language_model_and_is_not_streamed() {
    let mut run = model("weight", 1, "token_embd.weight");
    pass(&mut run, 20, 32, 64);
    let report = with_memory(&mut run, 8000 * MIB, MIB);
    assert_eq!(steps(&report)[2..], [("compute", 20)]);
    let row = &report.phases[2].row;
    assert!(row.weight_bytes_per_second.unwrap().abs_diff(2000 * MIB) < 10 * MIB);
    assert!((row.memory_use.as_ref().unwrap().share - 0.25).abs() < 0.005);
}

#[test]
fn a_mixture_streams_only_the_experts_of_each_token() {
    let mut run = model("ffn_exps", 8, "output.weight");
    pass(&mut run, 20, 34, 68);
    assert_eq!(run.report().phases[2].row.weight_bytes_per_second, None);
    let report = run
        .push(Fact::Shape { file: 0, shape: Shape { experts_per_token: Some(2), context: None } })
        .report();
    let row = &report.phases[2].row;
    assert!(row.weight_bytes_per_second.unwrap().abs_diff(20 * MIB * 1000 / 34) < 3 * MIB);
    let profile = row.cpu_profile.as_ref().unwrap();
    assert_eq!(profile.experts.iter().map(|expert| expert.time.cpu_ns).sum::<u64>(), 640 * MS);
    assert_eq!(row.tensors[0].experts_cpu_ns, Some(vec![0, 0, 20 * MS, 0, 0, 0, 20 * MS, 0]));
}

#[test]
fn a_speed_above_memorys_has_its_reason_or_is_withheld() {
    let report = |cache_bytes| {
        let mut run = model("weight", 1, "norm");
        pass(&mut run, 20, 34, 68);
        with_memory(&mut run, 1000 * MIB, cache_bytes)
    };
    let reason = report(32 * MIB).phases[2].row.memory_use.clone().unwrap().exceeded_because;
    assert!(reason.unwrap().contains("caches"));
    let impossible = &report(MIB).phases[2].row;
    assert_eq!(impossible.weight_bytes_per_second, None);
    assert!(
        impossible.measures.unmeasured.0["weight_bytes_per_second"].contains("faster than memory")
    );
}

#[test]
fn two_sweeps_may_be_loading_and_make_no_step() {
    let mut run = model("weight", 1, "norm");
    pass(&mut run, 2, 340, 68);
    assert_eq!(steps(&run.report()), [("startup", 0)]);
}
