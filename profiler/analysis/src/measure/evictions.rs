//! Groups evictions of weights into bursts and finds the task that caused each, in one pass.

use std::{collections::BTreeMap, ops::Range};

use faultscope_phases::PhaseRole;
use faultscope_text::units::Bytes;
use faultscope_trace::{Fact, SystemMemory};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Unmeasured, wall_clock};

/// A longer pause ends a burst.
const PAUSE_NS: u64 = 1_000_000_000;
/// Beyond this many bursts, the smallest are dropped.
const MAX_BURSTS: usize = 16;
const MIN_BYTES: u64 = 1 << 20;
const MAX_EVICTORS: usize = 16;
/// A cgroup counts as at its limit when less than limit / this is free.
const NEARLY_FULL_DIVISOR: u64 = 20;
const UNSEEN: &str = "the evicting task was not seen; that needs root";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Eviction {
    /// In RFC 3339.
    pub started: Option<String>,
    /// From the start of the trace.
    pub start_ns: u64,
    /// From the burst's first eviction to its last.
    pub duration_ns: u64,
    /// The weights that left memory in this burst.
    pub bytes: u64,
    /// Whether the engine was between steps, or idle.
    pub at_rest: bool,
    /// The kernel gives no reason, so this goes by the task that evicted, which only root can see.
    pub cause: Option<EvictionCause>,
    /// The name of the task that evicted most.
    pub task: Option<String>,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvictionCause {
    /// Background reclaim, because the machine is short of memory.
    Kswapd,
    /// DAMON's proactive reclaim of idle pages.
    Damon,
    CgroupLimit,
    /// The target itself, through fadvise, madvise or direct reclaim.
    Target,
    /// Another process, in the same ways.
    OtherProcess,
}

#[derive(Default)]
struct Burst {
    time: Range<u64>,
    bytes: u64,
    at_rest: bool,
    /// Bytes evicted by each task, keyed by its name and whether it belongs to the target.
    evictors: BTreeMap<(String, bool), u64>,
    is_at_limit: bool,
}

#[derive(Default)]
pub struct EvictionLog {
    bursts: Vec<Burst>,
    is_working: bool,
    is_at_rest: bool,
    is_at_limit: bool,
    /// Whether the cgroup memory reading that follows an `Evictor` fact has yet to arrive.
    awaits_reading: bool,
    /// Includes the bursts that were dropped.
    pub at_rest_bytes: u64,
}

impl EvictionLog {
    pub fn add(&mut self, time_ns: u64, bytes: u64) {
        let at_rest = self.is_at_rest;
        let continues = |last: &Burst| {
            last.at_rest == at_rest && time_ns < last.time.end.saturating_add(PAUSE_NS)
        };
        if !self.bursts.last().is_some_and(continues) {
            if self.bursts.len() >= MAX_BURSTS
                && let Some(smallest) =
                    (0..MAX_BURSTS).rev().min_by_key(|&at| self.bursts[at].bytes)
            {
                self.bursts.remove(smallest);
            }
            self.bursts.push(Burst {
                time: time_ns..time_ns,
                at_rest,
                is_at_limit: self.is_at_limit,
                ..Burst::default()
            });
        }
        if let Some(burst) = self.bursts.last_mut() {
            (burst.time.end, burst.bytes) = (time_ns.max(burst.time.end), burst.bytes + bytes);
        }
        self.at_rest_bytes += if at_rest { bytes } else { 0 };
    }

    pub fn fact(&mut self, fact: &Fact) {
        match fact {
            Fact::Phase { name, .. } => {
                self.is_working = PhaseRole::of(name) == PhaseRole::Working;
                self.is_at_rest = PhaseRole::of(name) == PhaseRole::Idle;
            }
            Fact::Step { .. } | Fact::StepResumed => self.is_at_rest = false,
            Fact::StepEnd => self.is_at_rest |= self.is_working,
            Fact::Evictor { name, is_target, bytes } => {
                self.attribute((name.clone(), *is_target), *bytes)
            }
            &Fact::CgroupMemory(SystemMemory { total_bytes, free_bytes, .. }) => {
                self.is_at_limit = free_bytes < total_bytes / NEARLY_FULL_DIVISOR;
                if let Some(last) =
                    self.bursts.last_mut().filter(|_| std::mem::take(&mut self.awaits_reading))
                {
                    last.is_at_limit |= self.is_at_limit;
                }
            }
            _ => {}
        }
    }

    /// An `Evictor` fact covers earlier evictions, so it fills the newest unattributed bursts.
    fn attribute(&mut self, evictor: (String, bool), mut bytes: u64) {
        self.awaits_reading = true;
        for burst in
            self.bursts.iter_mut().rev().filter(|burst| burst.evictors.len() < MAX_EVICTORS)
        {
            let part = bytes.min(burst.bytes - burst.evictors.values().sum::<u64>());
            if part > 0 {
                *burst.evictors.entry(evictor.clone()).or_default() += part;
                bytes -= part;
            }
        }
    }

    /// In order of time. `realtime_ns` is the wall clock at the trace's start, or 0 if unknown.
    pub fn list(&self, realtime_ns: u64) -> Vec<Eviction> {
        let large = self.bursts.iter().filter(|burst| burst.bytes >= MIN_BYTES);
        let mut evictions = Vec::from_iter(large.map(|burst| burst.described(realtime_ns)));
        evictions.sort_by_key(|eviction| eviction.start_ns);
        evictions
    }
}

impl Burst {
    fn described(&self, realtime_ns: u64) -> Eviction {
        let evictor = self
            .evictors
            .iter()
            .max_by_key(|(_, bytes)| **bytes)
            .map(|(evictor, _)| evictor)
            .ok_or(UNSEEN);
        let cause = evictor.map(|(name, is_target)| match is_target {
            _ if name.starts_with("kswapd") => EvictionCause::Kswapd,
            _ if name.starts_with("kdamond") => EvictionCause::Damon,
            _ if self.is_at_limit => EvictionCause::CgroupLimit,
            true => EvictionCause::Target,
            false => EvictionCause::OtherProcess,
        });
        let mut unmeasured = Unmeasured::default();
        let started =
            wall_clock(realtime_ns, self.time.start).ok_or("the capture has no wall clock");
        Eviction {
            started: unmeasured.note("started", started),
            start_ns: self.time.start,
            duration_ns: self.time.end - self.time.start,
            bytes: self.bytes,
            at_rest: self.at_rest,
            cause: unmeasured.note("cause", cause),
            task: unmeasured.note("task", evictor.map(|(name, _)| name.clone())),
            unmeasured,
        }
    }
}

impl Eviction {
    /// As in "138 MiB of the weights was evicted at 10:02:11 UTC by kswapd".
    pub fn in_words(&self) -> String {
        let time = self.started.as_ref().and_then(|started| started.get(11..19));
        let when = time.map_or(String::new(), |time| format!(" at {time} UTC"));
        let task = self.task.as_deref().unwrap_or_default();
        let evictor = match self.cause {
            Some(EvictionCause::Kswapd) => {
                " by kswapd, as the machine was short of memory".to_owned()
            }
            Some(EvictionCause::Damon) => " by DAMON, which reclaims idle pages".to_owned(),
            Some(EvictionCause::CgroupLimit) => format!(" by {task}, at the cgroup's memory limit"),
            Some(EvictionCause::Target) => " by the engine's own process".to_owned(),
            Some(EvictionCause::OtherProcess) => format!(" by another process, {task}"),
            None => String::new(),
        };
        format!("{} of the weights was evicted{when}{evictor}", Bytes(self.bytes))
    }
}
