//! The numbers in a row, by JSON key: what a budget can limit, and a comparison or a CSV lists.

use super::Row;
use crate::units::{Bytes, Nanos, significant};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Count,
    Bytes,
    Nanos,
    Plain,
}

/// In JSON, a whole one is written without a point.
#[derive(Clone, Copy, PartialEq)]
pub struct Number(pub f64);

impl serde::Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as i64 {
            whole if whole as f64 == self.0 => serializer.serialize_i64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

pub struct Key {
    pub name: &'static str,
    pub unit: Unit,
    /// Whether it is a sum over the work, and so means something per token.
    pub adds_up: bool,
    get: fn(&Row) -> Option<f64>,
}

macro_rules! keys {
    ($($name:literal, $unit:ident, $adds_up:literal, |$row:ident| $value:expr;)*) => {
        &[$(Key { name: $name, unit: Unit::$unit, adds_up: $adds_up, get: |$row| $value.map(Figure::float) }),*]
    };
}

trait Figure {
    fn float(self) -> f64;
}

impl Figure for u64 {
    fn float(self) -> f64 {
        self as f64
    }
}

impl Figure for f64 {
    fn float(self) -> f64 {
        self
    }
}

pub const KEYS: &[Key] = keys! {
    "duration_ns", Nanos, true, |row| Some(row.duration_ns);
    "steps", Count, false, |row| Some(row.steps);
    "tokens", Count, false, |row| row.tokens;
    "tokens_per_second", Plain, false, |row| row.tokens_per_second;
    "working_set_bytes", Bytes, false, |row| row.measures.working_set_bytes;
    "loaded_bytes", Bytes, true, |row| row.measures.counts.loaded_bytes;
    "reloaded_bytes", Bytes, true, |row| row.measures.counts.reloaded_bytes;
    "evicted_bytes", Bytes, true, |row| row.measures.counts.evicted_bytes;
    "unused_loaded_bytes", Bytes, true, |row| row.measures.unused_loaded_bytes;
    "cached_bytes", Bytes, false, |row| row.cached_bytes;
    "major_faults", Count, true, |row| row.measures.counts.major_faults;
    "minor_faults", Count, true, |row| row.measures.counts.minor_faults;
    "blocked_minor_faults", Count, true, |row| row.measures.counts.blocked_minor_faults;
    "other_major_faults", Count, true, |row| row.other_major_faults;
    "other_minor_faults", Count, true, |row| row.other_minor_faults;
    "swap_faults", Count, true, |row| row.swap_faults;
    "stall_ns", Nanos, true, |row| row.measures.counts.stall_ns;
    "major_latency_ns.p50", Nanos, false, |row| row.measures.major_latency_ns.map(|it| it.p50);
    "major_latency_ns.p90", Nanos, false, |row| row.measures.major_latency_ns.map(|it| it.p90);
    "major_latency_ns.p99", Nanos, false, |row| row.measures.major_latency_ns.map(|it| it.p99);
    "major_latency_ns.max", Nanos, false, |row| row.measures.major_latency_ns.map(|it| it.max);
    "sequential_share", Plain, false, |row| row.measures.sequential_share;
    "scans.runs", Count, true, |row| row.measures.scans.as_ref().map(|it| it.runs);
    "scans.passes", Plain, false, |row| row.measures.scans.as_ref().map(|it| it.passes);
    "kernel_counts.major_faults", Count, true, |row| row.kernel_counts.map(|it| it.major_faults);
    "kernel_counts.minor_faults", Count, true, |row| row.kernel_counts.map(|it| it.minor_faults);
    "kernel_counts.read_bytes", Bytes, true, |row| row.kernel_counts.and_then(|it| it.read_bytes);
    "memory.anonymous_bytes", Bytes, false, |row| row.memory.map(|it| it.anonymous_bytes);
    "memory.swapped_bytes", Bytes, false, |row| row.memory.map(|it| it.swapped_bytes);
    "energy_joules", Plain, true, |row| row.measures.energy_joules;
    "energy_above_idle_joules", Plain, true, |row| row.energy.energy_above_idle_joules;
    "mean_watts", Plain, false, |row| row.energy.mean_watts;
    "peak_watts", Plain, false, |row| row.energy.peak_watts;
    "joules_per_token", Plain, false, |row| row.energy.joules_per_token;
    "joules_per_token_above_idle", Plain, false, |row| row.energy.joules_per_token_above_idle;
    "tokens_per_joule", Plain, false, |row| row.energy.tokens_per_joule;
    "tokens_per_joule_above_idle", Plain, false, |row| row.energy.tokens_per_joule_above_idle;
};

impl Key {
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// The figure, or why there is none.
    pub fn of<'a>(&self, row: &'a Row) -> Result<f64, &'a str> {
        (self.get)(row).ok_or_else(|| row.measures.unmeasured.reason(self.name))
    }

    pub fn more_is_better(&self) -> bool {
        self.name.starts_with("tokens_per") || self.name == "sequential_share"
    }

    pub fn is_energy(&self) -> bool {
        self.name.contains("joule") || self.name.contains("watts")
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Bytes => Bytes(value as u64).to_string(),
            Self::Nanos => Nanos(value as u64).to_string(),
            Self::Count if value.fract() == 0.0 => value.to_string(),
            Self::Count | Self::Plain => significant(value),
        }
    }
}
