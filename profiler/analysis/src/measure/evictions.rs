//! The bursts in which weights left memory, and by whose hand, in one pass.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use faultscope_phases::PhaseRole;
use faultscope_text::units::Bytes;
use faultscope_trace::{Fact, SystemMemory};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Unmeasured, wall_clock};

/// A longer pause ends a burst.
const PAUSE_NS: u64 = 1_000_000_000;
/// Of more bursts than this, the smallest are forgotten.
const MOST_KEPT: usize = 16;
const LEAST_BYTES: u64 = 1 << 20;
const MAX_HANDS: usize = 16;
/// A cgroup with less than this part of its limit free is at it.
const NEARLY_FULL: u64 = 20;
const UNSEEN: &str = "the evicting task was not seen; that needs root";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Eviction {
    /// In RFC 3339.
    pub started: Option<String>,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub bytes: u64,
    /// Whether the engine was between steps, or waiting.
    pub at_rest: bool,
    pub cause: Option<EvictionCause>,
    /// The name of the task that evicted most.
    pub task: Option<String>,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvictionCause {
    /// The kernel's own thread, for a machine that is short of memory.
    Kswapd,
    /// The kernel's thread that takes pages which have been idle for long.
    Damon,
    CgroupLimit,
    /// The target itself: by advice, or by wanting memory that the machine lacked.
    Target,
    /// Likewise.
    OtherProcess,
}

#[derive(Default)]
struct Burst {
    time: Range<u64>,
    bytes: u64,
    at_rest: bool,
    /// The bytes of each task, by its name and whether it is the target's.
    hands: BTreeMap<(String, bool), u64>,
    is_at_limit: bool,
}

#[derive(Default)]
pub struct EvictionLog {
    bursts: Vec<Burst>,
    is_working: bool,
    is_at_rest: bool,
    is_at_limit: bool,
    /// Whether the reading of memory that follows the last burst's hands is still to come.
    awaits_reading: bool,
    /// Also of the bursts that were forgotten.
    pub at_rest_bytes: u64,
}

impl EvictionLog {
    pub fn add(&mut self, time_ns: u64, bytes: u64) {
        let at_rest = self.is_at_rest;
        let goes_on = |last: &Burst| {
            last.at_rest == at_rest && time_ns < last.time.end.saturating_add(PAUSE_NS)
        };
        if !self.bursts.last().is_some_and(goes_on) {
            if self.bursts.len() >= MOST_KEPT {
                self.bursts.sort_by_key(|burst| Reverse(burst.bytes));
                self.bursts.pop();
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
                self.credit((name.clone(), *is_target), *bytes)
            }
            &Fact::CgroupMemory(SystemMemory { total_bytes, free_bytes, .. }) => {
                self.is_at_limit = free_bytes < total_bytes / NEARLY_FULL;
                if let Some(last) =
                    self.bursts.last_mut().filter(|_| std::mem::take(&mut self.awaits_reading))
                {
                    last.is_at_limit |= self.is_at_limit;
                }
            }
            _ => {}
        }
    }

    /// A fact tells of bytes that came before it, so it fills the newest bursts that lack a hand.
    fn credit(&mut self, hand: (String, bool), mut bytes: u64) {
        self.awaits_reading = true;
        for burst in self.bursts.iter_mut().rev().filter(|burst| burst.hands.len() < MAX_HANDS) {
            let part = bytes.min(burst.bytes - burst.hands.values().sum::<u64>());
            if part > 0 {
                *burst.hands.entry(hand.clone()).or_default() += part;
                bytes -= part;
            }
        }
    }

    /// In order of time. `realtime_ns` is that of the trace's start, or 0.
    pub fn list(&self, realtime_ns: u64) -> Vec<Eviction> {
        let large = self.bursts.iter().filter(|burst| burst.bytes >= LEAST_BYTES);
        let mut evictions = Vec::from_iter(large.map(|burst| burst.described(realtime_ns)));
        evictions.sort_by_key(|eviction| eviction.start_ns);
        evictions
    }
}

impl Burst {
    fn described(&self, realtime_ns: u64) -> Eviction {
        let hand =
            self.hands.iter().max_by_key(|(_, bytes)| **bytes).map(|(hand, _)| hand).ok_or(UNSEEN);
        let cause = hand.map(|(name, is_target)| match is_target {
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
            task: unmeasured.note("task", hand.map(|(name, _)| name.clone())),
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
        let hand = match self.cause {
            Some(EvictionCause::Kswapd) => {
                " by kswapd, as the machine was short of memory".to_owned()
            }
            Some(EvictionCause::Damon) => " by DAMON, which reclaims idle pages".to_owned(),
            Some(EvictionCause::CgroupLimit) => format!(" by {task}, at the cgroup's memory limit"),
            Some(EvictionCause::Target) => " by the engine's own process".to_owned(),
            Some(EvictionCause::OtherProcess) => format!(" by another process, {task}"),
            None => String::new(),
        };
        format!("{} of the weights was evicted{when}{hand}", Bytes(self.bytes))
    }
}
