//! A process's last seconds, and the rates and the finding that follow from them.

use std::collections::{BTreeMap, VecDeque};

use super::{
    frame::{Model, Process},
    verdict,
};
use crate::measure::{
    TimeAccount,
    running::{Counters, Part, Totals},
};

const KEPT_TICKS: usize = 6;
const RATE_TICKS: usize = 2;
const NO_PHASES: &str =
    "the engine's phases and tokens are not seen; that needs root, uprobes and a recipe for it";
const NO_STEPS: &str = "no pass over the weights has been followed in the samples of its registers";
const TOO_EARLY: &str = "too little time has passed to compute a rate";
const NO_CACHE: &str = "the kernel shows what is cached only to a file's owner";
const NO_READING: &str = "the power sensor gave no reading in the last seconds";
const NO_MEMORY: &str = "memory was not read";

/// The running totals at one time.
#[derive(Clone, Copy, Default)]
pub struct Tick {
    pub time_ns: u64,
    pub counters: Counters,
    pub metered_ns: u64,
    pub steps: u64,
    pub swap_faults: u64,
    pub kernel_major_faults: u64,
}

#[derive(Default)]
pub struct History {
    /// The oldest first.
    pub ticks: VecDeque<Tick>,
    /// Those of the same ticks.
    accounts: VecDeque<TimeAccount>,
    /// Whether the engine has taken a step since weights last left memory.
    pub has_worked_since_eviction: bool,
}

impl History {
    pub fn add(&mut self, time_ns: u64, totals: &Totals) {
        let tick = Tick {
            time_ns,
            counters: totals.sum(),
            metered_ns: totals.metered_ns,
            steps: totals.scanned_steps.map_or(totals.steps, |(count, _)| count as u64),
            swap_faults: totals.swap_faults,
            kernel_major_faults: totals.kernel_counts.map_or(0, |counts| counts.major_faults),
        };
        if let Some(last) = self.ticks.back() {
            self.has_worked_since_eviction &=
                tick.counters.evicted_bytes == last.counters.evicted_bytes;
            self.has_worked_since_eviction |= tick.steps > last.steps;
        }
        if self.ticks.len() == KEPT_TICKS {
            self.ticks.pop_front();
            self.accounts.pop_front();
        }
        self.accounts.push_back(totals.latest_account.clone());
        self.ticks.push_back(tick);
    }

    /// A running total's increase per second, over the last `RATE_TICKS` ticks.
    pub fn rate(&self, of: impl Fn(&Tick) -> f64) -> Option<f64> {
        let (first, last) =
            (self.ticks.iter().rev().take(RATE_TICKS + 1).next_back()?, self.ticks.back()?);
        let seconds = (last.time_ns - first.time_ns) as f64 / 1e9;
        (seconds > 0.0).then(|| (of(last) - of(first)).max(0.0) / seconds)
    }

    /// Where the time went, over as many ticks as a rate covers.
    pub fn account(&self) -> TimeAccount {
        self.accounts.iter().rev().take(RATE_TICKS).sum()
    }

    /// What was loaded in the time that `account` covers.
    pub fn loaded_bytes(&self) -> u64 {
        let mut totals = self.ticks.iter().rev().map(|tick| tick.counters.loaded_bytes);
        let latest = totals.next().unwrap_or(0);
        latest.saturating_sub(totals.take(RATE_TICKS).next_back().unwrap_or(latest))
    }

    fn watts(&self) -> Result<f64, &'static str> {
        let metered_share = self.rate(|tick| tick.metered_ns as f64 / 1e9).ok_or(TOO_EARLY)?;
        let joules = self.rate(|tick| tick.counters.joules).filter(|_| metered_share > 0.0);
        Ok(joules.ok_or(NO_READING)? / metered_share)
    }

    pub fn describe(
        &self,
        pid: u32,
        program: &str,
        totals: &Totals,
        parts: Vec<Vec<Part>>,
    ) -> Process {
        let mut unmeasured = BTreeMap::new();
        let mut note = |key: &str, value: Result<f64, &str>| {
            value.map_err(|reason| unmeasured.insert(key.to_owned(), reason.to_owned())).ok()
        };
        let mut rated = |key, missing: Option<&str>, of: fn(&Tick) -> f64| {
            note(key, missing.map_or_else(|| self.rate(of).ok_or(TOO_EARLY), Err))
        };
        let no_phases = totals.phase.is_none().then_some(NO_PHASES);
        let (no_loads, no_faults) = (totals.no_loads.as_deref(), totals.no_faults.as_deref());
        let mut process = Process {
            pid,
            program: program.to_owned(),
            engine: totals.engine.clone(),
            phase: totals.phase.clone(),
            tokens_per_second: rated("tokens_per_second", no_phases, |tick| {
                tick.counters.tokens as f64
            }),
            steps_per_second: match totals.scanned_steps {
                Some((_, rate)) => Some(rate),
                None => rated("steps_per_second", no_phases.and(Some(NO_STEPS)), |tick| {
                    tick.steps as f64
                }),
            },
            loaded_bytes_per_second: rated("loaded_bytes_per_second", no_loads, |tick| {
                tick.counters.loaded_bytes as f64
            }),
            reloaded_bytes_per_second: rated("reloaded_bytes_per_second", no_loads, |tick| {
                tick.counters.reloaded_bytes as f64
            }),
            major_faults_per_second: rated("major_faults_per_second", no_faults, |tick| {
                tick.counters.major_faults as f64
            }),
            kernel_major_faults_per_second: rated("kernel_major_faults_per_second", None, |tick| {
                tick.kernel_major_faults as f64
            }),
            stall_share: rated("stall_share", no_faults, |tick| {
                tick.counters.stall_ns as f64 / 1e9
            })
            .map(|share| share.min(1.0)),
            watts: note("watts", totals.no_energy.as_deref().map_or_else(|| self.watts(), Err)),
            cached_share: note("cached_share", cached_share(totals).ok_or(NO_CACHE)),
            heap_bytes: totals.memory.map(|memory| memory.anonymous_bytes),
            swapped_bytes: totals.memory.map(|memory| memory.swapped_bytes),
            device_bytes: totals.memory.and_then(|memory| memory.device_bytes),
            models: (totals.files.iter().zip(parts))
                .map(|(file, parts)| Model {
                    path: file.path.clone(),
                    size_bytes: file.size_bytes,
                    parts,
                })
                .collect(),
            time_account: self.account(),
            requests: totals.requests.clone(),
            warnings: totals.warnings.clone(),
            ..Process::default()
        };
        let absent = [
            ("engine", process.engine.is_none(), "no known engine was found in it"),
            ("phase", process.phase.is_none(), NO_PHASES),
            ("heap_bytes", totals.memory.is_none(), NO_MEMORY),
            ("swapped_bytes", totals.memory.is_none(), NO_MEMORY),
        ];
        for (key, _, reason) in absent.into_iter().filter(|(_, is_absent, _)| *is_absent) {
            unmeasured.insert(key.to_owned(), reason.to_owned());
        }
        process.unmeasured = unmeasured;
        process.finding = verdict::of(&process, totals, self);
        process
    }
}

fn cached_share(totals: &Totals) -> Option<f64> {
    let cached: Option<u64> = totals.files.iter().map(|file| file.cached_bytes).sum();
    let size: u64 = totals.files.iter().map(|file| file.size_bytes).sum();
    (size > 0).then_some(cached? as f64 / size as f64)
}
