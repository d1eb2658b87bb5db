//! The rules that need a device, on constructed traces. `tests/e2e/findings.rs` provokes the others.

use faultscope_trace::{
    CpuTime, EventKind, Extent, Fact, Memory, Outcome, PhaseSource, Signal, SystemMemory, Wait,
    WaitKind,
};

use super::cpu_shortage::starved_ns;
use crate::measure::{
    TimeAccount,
    constructed::{MIB, TraceBuilder},
};

const SIZE: u64 = 1024 * MIB;

/// Populates the model in `load_ns`, then decodes from `used` bytes of it.
fn run(load_ns: u64, used: u64, free_bytes: u64) -> TraceBuilder {
    let mut run = TraceBuilder::with_file(SIZE);
    run.model_file().cached_bytes = Some(0);
    run.model_file().filesystem = Some("f2fs".into());
    run.boundary_sample(0, 0..0).phase("load").map().insert(0..SIZE);
    run.wait(WaitKind::Populate, load_ns, 0..SIZE).boundary_sample(SIZE, 0..SIZE);
    run.phase("decode").step(1);
    let system = SystemMemory { total_bytes: 8 * SIZE, free_bytes, available_bytes: 4 * SIZE };
    let target = Memory { file_bytes: SIZE, ..Memory::default() };
    run.push(Fact::Memory { target, system: Some(system), threads: None })
        .boundary_sample(used, 0..SIZE);
    run
}

fn with_gpu(mut run: TraceBuilder) -> TraceBuilder {
    run.push(Fact::GpuOpened { device: "/dev/nvhost-gpu".into(), shares_ram: false })
        .push(Fact::GpuLibrary);
    run
}

fn ids(mut run: TraceBuilder) -> Vec<&'static str> {
    run.push(Fact::End(Outcome { exit_code: Some(0), ..Outcome::default() }));
    run.report().findings.iter().map(|finding| finding.id).collect()
}

#[test]
fn an_open_gpu_is_an_offload_only_when_the_mapping_goes_unused() {
    assert_eq!(ids(with_gpu(run(1, 0, 4 * SIZE))), ["gpu-offload"]);
    assert_eq!(ids(with_gpu(run(1, SIZE, 4 * SIZE))), ["healthy"]);
    let mut drawing = run(1, SIZE / 4, 4 * SIZE);
    drawing.push(Fact::GpuOpened { device: "/dev/kgsl-3d0".into(), shares_ram: false });
    assert_eq!(ids(drawing), ["healthy"]);
}

#[test]
fn a_full_cache_matters_only_to_a_gpu() {
    assert_eq!(ids(with_gpu(run(1, SIZE, 100 * MIB))), ["cache-hides-memory"]);
    assert_eq!(ids(run(1, SIZE, 100 * MIB)), ["healthy"]);
}

#[test]
fn slow_storage_is_told_from_a_long_load() {
    let second = 1_000_000_000;
    assert_eq!(ids(run(2 * second, SIZE, SIZE)), ["healthy"]);
    assert_eq!(ids(run(8 * second, SIZE, SIZE)), ["slow-load"]);
    assert_eq!(ids(run(64 * second, SIZE, SIZE)), ["slow-filesystem"]);
    let slow = &run(64 * second, SIZE, SIZE).report().findings[0];
    assert_eq!(slow.evidence["storage_bytes_per_second"], 16 * MIB);
}

#[test]
fn shared_storage_is_named_only_if_it_is_slow_and_androids_folders_only_there() {
    let on_fuse = |path: &str, load_ns| {
        let mut shared = run(load_ns, SIZE, SIZE);
        (shared.model_file().filesystem, shared.model_file().path) =
            (Some("fuse".into()), path.into());
        shared
    };
    assert_eq!(ids(on_fuse("/mnt/model", 1_500_000_000)), ["healthy"]);
    for (path, is_android) in [("/mnt/model", false), ("/sdcard/Download/model", true)] {
        let finding = on_fuse(path, 20_000_000_000).report().findings.remove(0);
        assert_eq!(
            (finding.id, finding.advice.contains("/data/local/tmp")),
            ("slow-filesystem", is_android)
        );
    }
}

#[test]
fn a_pictures_encoder_is_named_if_it_takes_most_of_the_work() {
    let first = |encoding_s: u64| {
        let mut run = run(1, SIZE, SIZE);
        for (phase, seconds) in [("image-encode", encoding_s), ("decode", 3)] {
            let time = CpuTime { running_ns: seconds * 1_000_000_000, ..CpuTime::default() };
            run.push(Fact::CpuTime(CpuTime::default())).phase(phase).step(1);
            run.at(run.now_ns + time.running_ns, Fact::CpuTime(time))
                .boundary_sample(SIZE, 0..SIZE);
        }
        ids(run)
    };
    assert_eq!([first(54), first(2)], [["slow-prompt"], ["healthy"]]);
}

#[test]
fn advice_names_only_what_the_release_has_and_the_command_lacks() {
    let advice = |command: &str, known: &[&str]| {
        let mut run = TraceBuilder::with_file(SIZE);
        run.command = command.split(' ').map(str::to_owned).collect();
        run.push(Fact::Engine { name: "llama.cpp".into(), is_probed: true });
        run.push(Fact::Options { known: known.iter().map(|&option| option.into()).collect() });
        run.phase("load").wait(WaitKind::Read, 1, 0..SIZE).report().findings.remove(0).advice
    };
    let today = ["--load-mode", "--no-repack"];
    assert_eq!(advice("llama-cli", &today), "Map it: --load-mode mmap --no-repack.");
    assert_eq!(advice("llama-cli --no-repack", &today), "Map it: --load-mode mmap.");
    assert_eq!(advice("llama-cli --no-mmap", &["--no-mmap"]), "Map it: drop --no-mmap.");
}

#[test]
fn a_trace_with_holes_is_never_healthy() {
    assert_eq!(run(1, SIZE, SIZE).report().findings[0].id, "inconclusive");
    let mut lossy = run(1, SIZE, SIZE);
    lossy.push(Fact::Lost { cause: "ring".into(), count: 1 });
    assert_eq!(ids(lossy), ["inconclusive"]);
}

/// Decodes 200 tokens, each of which waits `stall_ns` of its 100 ms for the 4 MiB that `place` gives.
fn stalling(stall_ns: u64, place: fn(u64) -> u64) -> TraceBuilder {
    let mut run = TraceBuilder::with_file(SIZE);
    run.map().phase("decode");
    for token in 0..200 {
        let bytes = place(token)..place(token) + 4 * MIB;
        let start = run.step(1).insert(bytes.clone()).now_ns;
        run.major_fault(start..start + stall_ns, bytes.start);
        run.at(start + 100_000_000, EventKind::Evicted(Extent::new(0, bytes)));
    }
    run
}

#[test]
fn a_run_that_mostly_waits_is_never_healthy() {
    let (same_experts, new_weights) = (|_| 0, |token| token * 4 * MIB);
    assert_eq!(ids(stalling(80_000_000, same_experts))[0], "thrashing");
    assert!(!ids(stalling(1_000_000, same_experts)).contains(&"thrashing"));
    assert_eq!(ids(stalling(80_000_000, new_weights)), ["slow-load"]);
    assert_eq!(ids(stalling(1_000_000, new_weights)), ["healthy"]);
    let mut unmeasured = run(8_000_000_000, SIZE, SIZE);
    unmeasured.push(Fact::Missing { signal: Signal::Faults, reason: "no root".into() });
    assert_eq!(ids(unmeasured), ["slow-load"]);
}

#[test]
fn copying_a_warm_model_is_not_blamed_on_storage() {
    let mut run = TraceBuilder::with_file(SIZE);
    let (kind, extent) = (WaitKind::Read, Extent::new(0, 0..SIZE));
    let read = Wait { tid: 1, kind, duration_ns: 4_000_000_000, blocked: false, extent };
    run.phase("load").insert(0..2 * MIB).at(4_000_010_000, EventKind::Wait(read));
    let findings = run.push(Fact::End(Outcome::default())).report().findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| finding.id)),
        ["slow-load", "not-mapped"]
    );
    assert_eq!(findings[0].evidence["storage_ns"], 0);
}

/// Loads 16 MiB in 4 s of faults, each of which brings in `request_bytes`.
fn loading_by(request_bytes: u64) -> TraceBuilder {
    let (mut run, faults) = (TraceBuilder::with_file(16 * MIB), 16 * MIB / request_bytes);
    run.phase("load").map().push(Fact::ReadaheadOff { file: 0 });
    for offset in (0..faults).map(|fault| fault * request_bytes) {
        let start = run.insert(offset..offset + request_bytes).now_ns;
        run.major_fault(start..start + 4_000_000_000 / faults, offset);
    }
    run
}

#[test]
fn small_requests_are_not_blamed_on_storage() {
    assert_eq!(ids(loading_by(4096)), ["slow-load"]);
    let finding = &loading_by(4096).report().findings[0];
    assert!(finding.message.contains("too small") && finding.message.contains("MADV_RANDOM"));
    assert_eq!(ids(loading_by(MIB)), ["slow-filesystem"]);
}

#[test]
fn each_engine_is_advised_in_its_own_terms() {
    let advice = |engine: &str| {
        let mut run = TraceBuilder::with_file(SIZE);
        run.push(Fact::Engine { name: engine.into(), is_probed: true });
        run.phase("load").wait(WaitKind::Read, 1, 0..SIZE).report().findings.remove(0).advice
    };
    assert!(advice("llama.cpp").contains("--load-mode mmap"));
    assert!(advice("ollama").contains("use_mmap") && !advice("ollama").contains("--"));
    assert!(!advice("another").contains([':', '-']));
}

#[test]
fn prompts_are_slow_only_if_the_servers_cache_spares_none_of_them() {
    let first = |prompts: [u64; 3]| {
        let mut run = run(1, SIZE, SIZE);
        run.push(Fact::Engine { name: "llama.cpp".into(), is_probed: true });
        let probed = |name: &str| Fact::Phase {
            name: name.into(),
            source: PhaseSource::Uprobes,
            tokens: None,
        };
        for tokens in prompts {
            let time = CpuTime { running_ns: tokens * 10_000_000, ..CpuTime::default() };
            run.push(Fact::CpuTime(CpuTime::default())).push(probed("prefill")).step(tokens);
            run.at(run.now_ns + time.running_ns, Fact::CpuTime(time))
                .boundary_sample(SIZE, 0..SIZE);
            run.push(probed("decode")).step(1).boundary_sample(SIZE, 0..SIZE);
        }
        ids(run)
    };
    assert_eq!([first([400, 390, 410]), first([400, 9, 12])], [["slow-prompt"], ["healthy"]]);
}

#[test]
fn cpus_are_not_short_in_a_phase_that_waits_longer_for_storage() {
    let waiting =
        |storage_ns| TimeAccount { storage_ns, cpu_wait_ns: Some(40), ..TimeAccount::default() };
    assert_eq!([30, 50].map(|ns| starved_ns(&waiting(Some(ns)))), [Some(40), None]);
}

#[test]
fn a_wait_for_cpus_that_reading_ahead_can_explain_is_part_of_thrashing() {
    let findings = |reread_bytes: u64| {
        let mut run = run(1_000_000, SIZE, 0);
        let time = CpuTime { running_ns: 300_000_000, waiting_ns: 200_000_000, throttled_ns: None };
        run.push(Fact::CpuTime(CpuTime::default())).phase("decode");
        for _ in 0..10 {
            run.step(1).evict(0..reread_bytes).insert(0..reread_bytes);
            run.at(run.now_ns + 250_000_000, Fact::CpuTime(time));
        }
        run.boundary_sample(SIZE, 0..SIZE);
        super::find(&run.report())
    };
    let (much, little) = (findings(400 * MIB), findings(40 * MIB));
    assert_eq!(Vec::from_iter(much.iter().map(|finding| finding.id)), ["thrashing"]);
    assert!(much[0].message.contains("Reading that much takes CPUs too"), "{}", much[0].message);
    assert_eq!(little[0].id, "cpu-starved");
}
