use faultscope_trace::{ContextShape, CpuTime, Fact, Memory, Outcome, Shape};
use proptest::prelude::*;

use super::*;
use crate::{
    advice::fit,
    measure::constructed::{MIB, TraceBuilder},
};

const ALL_SEEN: Coverage =
    Coverage { faults: Ok(()), storage: Ok(()), has_device: false, heap_holds_weights: false };

fn cpu(running_ns: u64, waiting_ns: u64, throttled_ns: u64) -> TimeSums {
    TimeSums {
        cpu: Some(CpuTime { running_ns, waiting_ns, throttled_ns: Some(throttled_ns) }),
        ..TimeSums::default()
    }
}

/// The parts that are not 0, of 1000 ns.
fn parts(sums: TimeSums) -> Vec<(Part, u64)> {
    let parts = TimeAccount::of(1000, &sums, ALL_SEEN).parts().into_iter();
    parts.filter_map(|(part, ns)| Some((part, ns.filter(|&ns| ns > 0)?))).collect()
}

#[test]
fn one_thread_has_the_schedulers_counts_as_its_wall_time() {
    let sums = TimeSums { storage_ns: 300, ..cpu(200, 400, 100) };
    let expected = [
        (Part::Storage, 300),
        (Part::CpuWait, 300),
        (Part::Quota, 100),
        (Part::OtherCompute, 200),
        (Part::Unexplained, 100),
    ];
    assert_eq!(parts(sums), expected);
}

#[test]
fn spinning_is_waiting_for_a_cpu_only_while_another_thread_lacks_one() {
    let work = |sums| TimeSums { weights_ns: 150, other_sampled_ns: 50, spinning_ns: 800, ..sums };
    assert_eq!(
        parts(work(cpu(1000, 1000, 0))),
        [(Part::CpuWait, 900), (Part::Weights, 75), (Part::OtherCompute, 25)]
    );
    assert_eq!(parts(work(cpu(1000, 0, 0))), [(Part::Weights, 750), (Part::OtherCompute, 250)]);
}

#[test]
fn spinning_through_a_wait_for_storage_leaves_computing_its_time() {
    let sums = TimeSums { storage_ns: 400, spinning_ns: 400, weights_ns: 400, ..cpu(800, 800, 0) };
    assert_eq!(parts(sums), [(Part::Storage, 400), (Part::CpuWait, 500), (Part::Weights, 100)]);
}

#[test]
fn a_pause_between_requests_is_idle_however_many_threads_worked_around_it() {
    assert_eq!(
        parts(TimeSums { pause_ns: 500, ..cpu(1000, 0, 0) }),
        [(Part::OtherCompute, 500), (Part::Idle, 500)]
    );
}

proptest! {
    #[test]
    fn the_parts_add_up_whatever_was_seen(n in any::<[u16; 14]>(), has in any::<[bool; 5]>()) {
        let n = n.map(u64::from);
        let sums = TimeSums {
            storage_ns: n[0] / 4, swap_ns: n[1] / 8, device_ns: n[2] / 8, held_ns: n[3] / 8, pause_ns: n[4] / 4, fault_ns: n[5],
            weights_ns: n[6], heap_ns: n[7], spinning_ns: n[8], other_sampled_ns: n[9],
            cpu: cpu(n[10], n[11], n[12]).cpu.filter(|_| has[0]),
        };
        let [faults, storage] = [has[1], has[2]].map(|is_seen| if is_seen { Ok(()) } else { Err("unseen") });
        let account = TimeAccount::of(n[13], &sums, Coverage { faults, storage, has_device: has[3], heap_holds_weights: has[4] });
        prop_assert_eq!(account.parts().iter().filter_map(|(_, ns)| *ns).sum::<u64>(), n[13]);
    }
}

/// llama.cpp on 400 MiB of weights, with a context that takes 40 KiB a token in 16 bits.
fn llama(arguments: &str, heap_bytes: u64, is_killed: bool) -> Report {
    let mut run = TraceBuilder::with_file(400 * MIB);
    run.command = format!("llama-cli {arguments}").split(' ').map(str::to_owned).collect();
    let context = Some(ContextShape {
        keys: 10240,
        values: 10240,
        state: 960,
        feed_forward: 2560,
        trained_tokens: 8192,
    });
    run.push(Fact::Shape { file: 0, shape: Shape { context, ..Shape::default() } })
        .push(Fact::FollowsCopies);
    run.push(Fact::Engine { name: "llama.cpp".into(), is_probed: true });
    run.map()
        .boundary_sample(0, 0..400 * MIB)
        .phase("decode")
        .step(1)
        .boundary_sample(400 * MIB, 0..400 * MIB);
    let target = Memory { anonymous_bytes: heap_bytes, file_bytes: 410 * MIB, ..Memory::default() };
    run.push(Fact::Memory { target, system: None, threads: None });
    let outcome = Outcome {
        exit_code: Some(if is_killed { 137 } else { 0 }),
        killed_for_memory: Some(is_killed),
        ..Outcome::default()
    };
    run.push(Fact::End(outcome)).report()
}

#[test]
fn a_context_is_what_the_command_asks_for_if_the_heap_bears_it_out() {
    let mebibytes = |arguments, heap: u64| {
        llama(arguments, heap * MIB, false).context.map(|context| context.bytes / MIB)
    };
    assert_eq!(
        [mebibytes("-c 4096", 200), mebibytes("-c 512 --ctx-size=4000", 200)],
        [Some(160); 2]
    );
    assert_eq!(mebibytes("-c 4096 -ctk q8_0 -ctv Q8_0", 200), Some(85));
    assert_eq!([mebibytes("-n 4", 340), mebibytes("-c 0", 340)], [Some(320); 2]);
    assert_eq!(
        [mebibytes("-n 4", 200), mebibytes("-c 8192", 200), mebibytes("-c 512 -ctk odd", 200)],
        [None; 3]
    );
    let parts = llama("-c 4096", 200 * MIB, false).memory_breakdown.unwrap();
    assert_eq!(
        (parts.context_bytes, parts.other_heap_bytes, parts.other_mapped_bytes),
        (Some(160 * MIB), 40 * MIB, 10 * MIB)
    );
}

#[test]
fn fit_allows_for_another_context_and_for_one_that_was_never_finished() {
    let (report, needed) =
        (llama("-c 1024", 80 * MIB, false), |fit: fit::Fit| fit.ram_needed_bytes);
    let [own, longer] =
        [None, Some(4096)].map(|tokens| needed(fit::predict(&report, &[], tokens).unwrap()));
    assert!((120 * MIB..140 * MIB).contains(&(longer - own)), "{own} {longer}");
    let points = fit::predict(&report, &[own - 1, own, longer], None).unwrap().points;
    let answers =
        Vec::from_iter(points.iter().map(|point| (point.fits, point.longest_context_tokens)));
    assert_eq!(answers, [(false, Some(768)), (true, Some(1024)), (true, Some(4096))]);
    let killed = fit::predict(&llama("-c 32768", 900 * MIB, true), &[], None).unwrap();
    let parts = llama("-c 32768", 900 * MIB, true).memory_breakdown.unwrap();
    assert_eq!(parts.context_bytes, None);
    let untrained = fit::predict(&report, &[4096 * MIB], Some(32768)).unwrap().points.remove(0);
    assert_eq!((untrained.fits, untrained.longest_context_tokens), (true, Some(32768)));
    assert!(killed.is_lower_bound && killed.ram_needed_bytes > (1280 + 400) * MIB);
}
