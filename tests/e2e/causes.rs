//! Causes of a slow run, injected alone and in pairs. The program times each by its own clocks.

use std::{fs, path::PathBuf};

use crate::support::*;

const CAUSES: [&str; 4] = ["cpu-starved", "cpu-quota", "reloading", "thrashing"];

/// A cgroup below the test's own, with a quota of a quarter of a CPU.
struct Quota(PathBuf);

impl Quota {
    fn new() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |mark| memberships.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (parent, file, quota) = match own(":cpu:").or(own(":cpu,cpuacct:")) {
            Some(path) => (format!("/sys/fs/cgroup/cpu{path}"), "cpu.cfs_quota_us", "25000"),
            None => (format!("/sys/fs/cgroup{}", own("0::").unwrap()), "cpu.max", "25000 100000"),
        };
        let quota_cgroup =
            Self(PathBuf::from(parent).join(format!("faultscope-test-{}", std::process::id())));
        fs::create_dir(&quota_cgroup.0).unwrap();
        fs::write(quota_cgroup.0.join(file), quota).unwrap();
        quota_cgroup
    }

    fn around(&self, actions: &str) -> String {
        format!("join:{} {actions} join:{}", self.0.display(), self.0.parent().unwrap().display())
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).unwrap();
    }
}

fn cpus() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

const READ_CLOCKS: &str = "say-clocks-ns";

/// The actions that inject a cause for about this long, and how many threads do useful work meanwhile.
/// They read the clocks before and after each stretch in which the cause acts.
fn injection(cause: &str, ms: usize, quota: &Quota) -> (String, Option<usize>) {
    let (crowd, timed) =
        (4 * cpus(), |actions: &str| format!("{READ_CLOCKS} {actions} {READ_CLOCKS}"));
    let spin = format!("spin-ms:{ms}");
    match cause {
        "cpu-starved" => {
            (format!("phase:crowded {}", timed(&format!("crowd-ms:{crowd}:{ms}"))), Some(crowd))
        }
        "cpu-quota" => {
            (quota.around(&format!("phase:limited {} phase:decode", timed(&spin))), Some(1))
        }
        "reloading" => (
            format!("phase:load {} phase:decode", timed(&format!("unmap map {spin} scan:0:8"))),
            None,
        ),
        _ => {
            let step = format!("step:1 evict {} ", timed("scan:0:4"));
            (format!("phase:paging no-readahead {}", step.repeat(ms / 50)), None)
        }
    }
}

/// The time between two readings of the clocks, less what the useful work would have taken unhindered.
fn cost_ns(readings: &[&str], useful_threads: Option<usize>) -> f64 {
    let [wall_ns, cpu_ns] = [0, 1].map(|clock| {
        let read = |line: &str| line.split(' ').nth(clock).unwrap().parse::<f64>().unwrap();
        read(readings[1]) - read(readings[0])
    });
    wall_ns - useful_threads.map_or(0.0, |threads| cpu_ns / threads as f64)
}

/// The target is 95 of 100 runs. To save time it ends after ten, if at most one of those missed.
/// `FAULTSCOPE_TEST_ALL_RUNS=1` makes all hundred, for the figure in docs/internals/findings.md.
#[test]
fn the_first_finding_is_the_costlier_cause_and_none_names_an_absent_one() {
    let may_end_early = std::env::var_os("FAULTSCOPE_TEST_ALL_RUNS").is_none();
    let (scratch, quota, mut state) = (Scratch::with_model(8), Quota::new(), 1u64);
    let mut draw_ms = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        450 + (state >> 33) as usize % 550
    };
    let sets = (0..CAUSES.len()).flat_map(|last| {
        (0..=last).map(move |first| {
            CAUSES.into_iter().enumerate().filter(move |(own, _)| [first, last].contains(own))
        })
    });
    let (mut runs, mut misses) = (0, Vec::new());
    for set in sets.cycle().take(100) {
        let causes =
            Vec::from_iter(set.map(|(_, cause)| (cause, injection(cause, draw_ms(), &quota))));
        let actions =
            String::from_iter(causes.iter().map(|(_, (actions, _))| format!(" {actions}")));
        let report = scratch.trace(
            "",
            &format!("phase:load open:model populate phase:decode step:1 scan:0:8{actions}"),
        );
        let readings = Vec::from_iter(report.stdout.lines());
        let mut stretches = readings.chunks(2);
        let costs = Vec::from_iter(causes.iter().map(|(cause, (actions, threads))| {
            let own = stretches.by_ref().take(actions.matches(READ_CLOCKS).count() / 2);
            (*cause, own.map(|pair| cost_ns(pair, *threads)).sum::<f64>())
        }));
        let (found, costliest) =
            (report.finding_ids(), costs.iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0);
        assert!(
            found.iter().all(|id| costs.iter().any(|(cause, _)| cause == id)),
            "{found:?} for {costs:?}"
        );
        misses.extend((found[0] != costliest).then(|| format!("{found:?} for {costs:?}")));
        runs += 1;
        if may_end_early && runs == 10 && misses.len() <= 1 {
            break;
        }
    }
    println!("{} of {runs} right", runs - misses.len());
    assert!(misses.len() <= 5, "{misses:?}");
}

#[test]
fn top_and_a_trace_name_the_same_shortage_of_cpu() {
    let (scratch, quota) = (Scratch::with_model(8), Quota::new());
    let crowd = format!("crowd-ms:{}:60000", 4 * cpus());
    for (actions, id) in [(quota.around("spin-ms:60000"), "cpu-quota"), (crowd, "cpu-starved")] {
        let engine = Background(
            scratch.start("known-access", &format!("open:model populate say:ready {actions}")).0,
        );
        let frames = scratch.printed(&format!("top --json --count 2 --pid {}", engine.0.id()));
        let frame: serde_json::Value =
            serde_json::from_str(frames.lines().last().unwrap()).unwrap();
        assert_eq!(frame["processes"][0]["finding"]["id"], id, "{frame}");
        let report = scratch
            .traced(&mut scratch.tracer(&format!("--pid {} --duration 0.8s", engine.0.id())));
        assert_eq!(report.finding_ids(), [id]);
    }
}
