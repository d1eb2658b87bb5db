//! Splits a stretch of wall time into parts that add up to it.
//!
//! Waits for storage, swap, a device and the profiler are timed by the clock. The kernel counts
//! running and waiting for a CPU by thread, so those are scaled to the wall time that is left.

use std::iter::Sum;

use faultscope_trace::CpuTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TimeSums;
use crate::measure::Unmeasured;

const NO_CPU_TIME: &str = "the scheduler's counts were not read";
const NO_QUOTA: &str = "the CPU's cgroup was not read, so any such wait is in cpu_wait_ns";
const NO_SAMPLES: &str =
    "no sample of the registers fell in it, so any such time is in other_compute_ns";
const UNSEEN_DEVICE: &str = "the engine's waits for its GPU were not seen";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TimeAccount {
    /// Waiting for storage, in a fault or in a call that maps or reads a model. Faults on the
    /// engine's own code count too.
    pub storage_ns: Option<u64>,
    /// Waiting for its own memory to come back from swap.
    pub swap_ns: Option<u64>,
    /// Ready to run and without a CPU, or spinning for a thread that was.
    pub cpu_wait_ns: Option<u64>,
    /// Waiting for a CPU because a cgroup's quota was used up.
    pub quota_ns: Option<u64>,
    /// Waiting for a GPU.
    pub device_ns: Option<u64>,
    /// In faults, and in calls that map or read a model, that did not wait for storage.
    pub fault_ns: Option<u64>,
    /// Computing on weights, by the samples.
    pub weights_ns: Option<u64>,
    /// Computing on anything else, such as attention over the context.
    pub other_compute_ns: Option<u64>,
    /// Held by faultscope at a probe or a marker.
    pub held_ns: u64,
    /// Waiting for a request.
    pub idle_ns: u64,
    /// Asleep for any other reason, or in a part that was not measured.
    pub unexplained_ns: u64,
    #[serde(skip)]
    pub cpu: CpuTime,
    /// The threads' time on a CPU, less their spinning.
    #[serde(skip)]
    pub useful_cpu_ns: u64,
    #[serde(skip_deserializing)]
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Storage,
    Swap,
    CpuWait,
    Quota,
    Device,
    Faults,
    Weights,
    OtherCompute,
    Held,
    Idle,
    Unexplained,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Storage,
    Swap,
    CpuShare,
    CpuQuota,
    Device,
    Faults,
    MemorySpeed,
    Compute,
}

/// What a recording could see.
#[derive(Clone, Copy)]
pub struct Coverage<'a> {
    pub faults: Result<(), &'a str>,
    pub storage: Result<(), &'a str>,
    /// Whether a device may compute. If not, the engine's calls that wait for one are its own work.
    pub has_device: bool,
    pub heap_holds_weights: bool,
}

impl TimeAccount {
    pub fn of(duration_ns: u64, sums: &TimeSums, seen: Coverage) -> Self {
        let mut left_ns = duration_ns;
        let mut take = |ns: u64| {
            let taken = ns.min(left_ns);
            left_ns -= taken;
            taken
        };
        let held_ns = take(sums.held_ns);
        let device_ns = match (seen.has_device, sums.device_ns) {
            (false, _) => Ok(0),
            (true, 0) => Err(UNSEEN_DEVICE),
            (true, waited_ns) => Ok(take(waited_ns)),
        };
        let awake_ns = duration_ns
            .saturating_sub(sums.pause_ns)
            .saturating_sub(held_ns + device_ns.unwrap_or(0));
        // An idle phase is all pause, and may compute a little all the same.
        let awake_ns = if sums.pause_ns >= duration_ns { duration_ns } else { awake_ns };
        let threads = Threads::of(sums, awake_ns).ok_or(NO_CPU_TIME);
        // A thread also waits for a CPU inside a fault, so that comes first.
        let waiting_ns = threads.map(|threads| take(threads.waiting_ns));
        let swap_ns = seen.faults.map(|()| take(sums.swap_ns));
        let storage_ns = seen.storage.map(|()| take(sums.storage_ns));
        let running_ns = take(threads.map_or(sums.fault_ns, |threads| threads.running_ns));
        let idle_ns = take(sums.pause_ns);

        let cpu = sums.cpu.unwrap_or_default();
        let quota_ns = waiting_ns
            .and_then(|ns| Ok(share(ns, cpu.throttled_ns.ok_or(NO_QUOTA)?, cpu.waiting_ns)));
        let weights_ns =
            sums.weights_ns.saturating_add(if seen.heap_holds_weights { sums.heap_ns } else { 0 });
        let sampled_ns = sum([sums.weights_ns, sums.heap_ns, sums.other_sampled_ns]);
        // A spinning thread waits for another, whose work is what takes the time.
        let useful_cpu_ns = cpu.running_ns.saturating_sub(sums.spinning_ns);
        let outside_waits_ns = useful_cpu_ns.saturating_sub(sum([sums.storage_ns, sums.swap_ns]));
        let all_ns = outside_waits_ns.max(sum([sampled_ns, sums.fault_ns]));
        let [fault_ns, weights_ns] =
            [sums.fault_ns, weights_ns].map(|ns| share(running_ns, ns, all_ns));
        let fault_ns = if threads.is_ok() { fault_ns } else { running_ns };
        let weights_ns = threads.and(if sampled_ns > 0 { Ok(weights_ns) } else { Err(NO_SAMPLES) });
        let mut unmeasured = Unmeasured::default();
        let mut note = |key, value| unmeasured.note(key, value);
        Self {
            storage_ns: note("storage_ns", storage_ns),
            swap_ns: note("swap_ns", swap_ns),
            cpu_wait_ns: note("cpu_wait_ns", waiting_ns.map(|ns| ns - quota_ns.unwrap_or(0))),
            quota_ns: note("quota_ns", quota_ns),
            device_ns: note("device_ns", device_ns),
            fault_ns: note("fault_ns", seen.faults.map(|()| fault_ns)),
            weights_ns: note("weights_ns", weights_ns),
            other_compute_ns: note(
                "other_compute_ns",
                threads.map(|_| {
                    (running_ns - seen.faults.map_or(0, |()| fault_ns))
                        .saturating_sub(weights_ns.unwrap_or(0))
                }),
            ),
            held_ns,
            idle_ns,
            unexplained_ns: left_ns
                + if threads.is_err() && seen.faults.is_err() { running_ns } else { 0 },
            cpu,
            useful_cpu_ns,
            unmeasured,
        }
    }

    pub fn parts(&self) -> [(Part, Option<u64>); 11] {
        [
            (Part::Storage, self.storage_ns),
            (Part::Swap, self.swap_ns),
            (Part::CpuWait, self.cpu_wait_ns),
            (Part::Quota, self.quota_ns),
            (Part::Device, self.device_ns),
            (Part::Faults, self.fault_ns),
            (Part::Weights, self.weights_ns),
            (Part::OtherCompute, self.other_compute_ns),
            (Part::Held, Some(self.held_ns)),
            (Part::Idle, Some(self.idle_ns)),
            (Part::Unexplained, Some(self.unexplained_ns)),
        ]
    }

    /// All but the waiting for a request.
    pub fn busy_ns(&self) -> u64 {
        sum(self.parts().map(|(_, ns)| ns.unwrap_or(0))) - self.idle_ns
    }

    /// What the busy time would have been untraced.
    pub fn own_ns(&self) -> u64 {
        self.busy_ns() - self.held_ns
    }

    pub fn computing_ns(&self) -> u64 {
        self.weights_ns.unwrap_or(0) + self.other_compute_ns.unwrap_or(0)
    }

    /// The largest part. `is_streaming` says that its computing is as fast as memory allows.
    pub fn limit(&self, is_streaming: bool) -> Result<Limit, &'static str> {
        let limits = [
            (
                Err("more of its time is unexplained than is in any one part"),
                Some(self.unexplained_ns),
            ),
            (Err("faultscope held it for longer than any part took"), Some(self.held_ns)),
            (Ok(Limit::Storage), self.storage_ns),
            (Ok(Limit::Swap), self.swap_ns),
            (Ok(Limit::CpuShare), self.cpu_wait_ns),
            (Ok(Limit::CpuQuota), self.quota_ns),
            (Ok(Limit::Device), self.device_ns),
            (Ok(Limit::Faults), self.fault_ns),
            (
                Ok(if is_streaming { Limit::MemorySpeed } else { Limit::Compute }),
                Some(self.computing_ns()),
            ),
        ];
        let largest = limits.into_iter().filter(|(_, ns)| *ns > Some(0)).max_by_key(|&(_, ns)| ns);
        largest
            .filter(|_| self.busy_ns() > self.idle_ns / 10)
            .map_or(Err("it was idle"), |(limit, _)| limit)
    }
}

/// A part that some accounts lack is the sum of the others'; those have its time in another part.
impl<'a> Sum<&'a TimeAccount> for TimeAccount {
    fn sum<I: Iterator<Item = &'a Self>>(accounts: I) -> Self {
        let all = Vec::from_iter(accounts);
        let mut unmeasured = Unmeasured::default();
        let mut measured = |key, part: fn(&Self) -> Option<u64>| {
            let reason = all
                .iter()
                .find_map(|own| own.unmeasured.0.get(key))
                .map_or("it has no time", String::as_str);
            unmeasured.note(
                key,
                all.iter().filter_map(|own| part(own)).reduce(u64::saturating_add).ok_or(reason),
            )
        };
        let total = |part: fn(&Self) -> u64| sum(all.iter().map(|own| part(own)));
        Self {
            storage_ns: measured("storage_ns", |own| own.storage_ns),
            swap_ns: measured("swap_ns", |own| own.swap_ns),
            cpu_wait_ns: measured("cpu_wait_ns", |own| own.cpu_wait_ns),
            quota_ns: measured("quota_ns", |own| own.quota_ns),
            device_ns: measured("device_ns", |own| own.device_ns),
            fault_ns: measured("fault_ns", |own| own.fault_ns),
            weights_ns: measured("weights_ns", |own| own.weights_ns),
            other_compute_ns: measured("other_compute_ns", |own| own.other_compute_ns),
            held_ns: total(|own| own.held_ns),
            idle_ns: total(|own| own.idle_ns),
            unexplained_ns: total(|own| own.unexplained_ns),
            cpu: all.iter().map(|own| own.cpu).fold(CpuTime::default(), CpuTime::plus),
            useful_cpu_ns: total(|own| own.useful_cpu_ns),
            unmeasured,
        }
    }
}

impl Part {
    /// Its key in the JSON, without `_ns`.
    pub fn key(self) -> &'static str {
        self.names().0
    }

    /// What the time was spent on, as in "it spent a second waiting for storage".
    pub fn in_words(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Storage => ("storage", "waiting for storage"),
            Self::Swap => ("swap", "waiting for swap"),
            Self::CpuWait => ("cpu_wait", "waiting for a CPU"),
            Self::Quota => ("quota", "waiting for its CPU quota"),
            Self::Device => ("device", "waiting for the GPU"),
            Self::Faults => ("fault", "handling faults"),
            Self::Weights => ("weights", "computing on weights"),
            Self::OtherCompute => ("other_compute", "other computing"),
            Self::Held => ("held", "held by faultscope"),
            Self::Idle => ("idle", "waiting for a request"),
            Self::Unexplained => ("unexplained", "unexplained"),
        }
    }
}

/// The scheduler's counts as wall time.
#[derive(Clone, Copy)]
struct Threads {
    running_ns: u64,
    waiting_ns: u64,
}

impl Threads {
    /// Threads are taken to overlap no more than they must to fit in `awake_ns`.
    fn of(sums: &TimeSums, awake_ns: u64) -> Option<Self> {
        let CpuTime { running_ns, waiting_ns, .. } = sums.cpu?;
        let ready_ns = running_ns.saturating_add(waiting_ns);
        // While one thread waits for a CPU, another spins for it. One also spins through a wait for
        // storage or swap, and that time has a part already.
        let spinning_ns = sums.spinning_ns.saturating_sub(sum([sums.storage_ns, sums.swap_ns]));
        let waiting_ns = waiting_ns.saturating_add(spinning_ns.min(waiting_ns).min(running_ns));
        let wall_ns = ready_ns.min(awake_ns);
        let waiting_ns = share(wall_ns, waiting_ns, ready_ns);
        Some(Self { running_ns: wall_ns - waiting_ns, waiting_ns })
    }
}

fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}
