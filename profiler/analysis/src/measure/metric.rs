//! What a row measures: each figure's JSON key, its meaning, and the signals that it needs.

use faultscope_text::units::{Bytes, Nanos, significant};
use faultscope_trace::Signal::{
    self, Evictions, Faults, Insertions, Kernel, PageTables, Reinsertions,
};

use super::Row;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Count,
    Bytes,
    Nanos,
    Plain,
}

#[derive(PartialEq)]
enum Better {
    Less,
    More,
}

#[derive(PartialEq)]
enum Growth {
    /// Adds up over the work, and so means something per token.
    Sum,
    Level,
}

/// What a metric is computed from.
#[derive(PartialEq)]
enum Source {
    /// Counted events. An unrecorded event would count as 0, so the metric is null when the capture
    /// lacks one of these signals.
    Events(&'static [Signal]),
    /// Facts that state the figure, which is null without them.
    Facts,
    /// The power sensors' readings.
    Sensors,
}

struct Definition {
    key: &'static str,
    unit: Unit,
    better: Better,
    growth: Growth,
    source: Source,
}

/// Makes the enum and its definitions from one table, so that no metric can lack a column.
macro_rules! metrics {
    (comparable { $($first:ident: $($a:expr),*;)* } others { $($rest:ident: $($b:expr),*;)* }) => {
        metrics! { $($first: $($a),*;)* $($rest: $($b),*;)* }

        impl Metric {
            /// The metrics that a budget can limit, in the order of `diff` and of the CSV columns.
            pub const COMPARABLE: &[Self] = &[$(Self::$first),*];
        }
    };
    ($($name:ident: $key:expr, $unit:expr, $better:expr, $growth:expr, $source:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Metric {
            $($name),*
        }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            fn definition(self) -> Definition {
                use self::{Better::*, Growth::*, Source::*, Unit::*};
                let (key, unit, better, growth, source) = match self {
                    $(Self::$name => ($key, $unit, $better, $growth, $source)),*
                };
                Definition { key, unit, better, growth, source }
            }
        }
    };
}

metrics! {
    comparable {
        Duration: "duration_ns", Nanos, Less, Sum, Facts;
        Steps: "steps", Count, Less, Level, Facts;
        Tokens: "tokens", Count, Less, Level, Facts;
        TokensPerSecond: "tokens_per_second", Plain, More, Level, Facts;
        WorkingSet: "working_set_bytes", Bytes, Less, Level, Events(&[PageTables]);
        Loaded: "loaded_bytes", Bytes, Less, Sum, Events(&[Insertions]);
        Reloaded: "reloaded_bytes", Bytes, Less, Sum, Events(&[Insertions, Reinsertions]);
        Evicted: "evicted_bytes", Bytes, Less, Sum, Events(&[Evictions]);
        UnusedLoaded: "unused_loaded_bytes", Bytes, Less, Sum, Events(&[Insertions]);
        Cached: "cached_bytes", Bytes, Less, Level, Events(&[Insertions, Evictions]);
        MajorFaults: "major_faults", Count, Less, Sum, Events(&[Faults]);
        MinorFaults: "minor_faults", Count, Less, Sum, Events(&[Faults]);
        BlockedMinorFaults: "blocked_minor_faults", Count, Less, Sum, Events(&[Faults]);
        OtherMajorFaults: "other_major_faults", Count, Less, Sum, Events(&[Faults, Kernel]);
        OtherMinorFaults: "other_minor_faults", Count, Less, Sum, Events(&[Faults, Kernel]);
        SwapFaults: "swap_faults", Count, Less, Sum, Events(&[Faults, Kernel]);
        Stall: "stall_ns", Nanos, Less, Sum, Events(&[Faults]);
        MajorLatencyP50: "major_latency_ns.p50", Nanos, Less, Level, Events(&[Faults]);
        MajorLatencyP90: "major_latency_ns.p90", Nanos, Less, Level, Events(&[Faults]);
        MajorLatencyP99: "major_latency_ns.p99", Nanos, Less, Level, Events(&[Faults]);
        MajorLatencyMax: "major_latency_ns.max", Nanos, Less, Level, Events(&[Faults]);
        SequentialShare: "sequential_share", Plain, More, Level, Events(&[Insertions]);
        ScanRuns: "scans.runs", Count, Less, Sum, Events(&[Insertions]);
        ScanPasses: "scans.passes", Plain, Less, Level, Events(&[Insertions]);
        KernelMajorFaults: "kernel_counts.major_faults", Count, Less, Sum, Facts;
        KernelMinorFaults: "kernel_counts.minor_faults", Count, Less, Sum, Facts;
        KernelRead: "kernel_counts.read_bytes", Bytes, Less, Sum, Facts;
        AnonymousMemory: "memory.anonymous_bytes", Bytes, Less, Level, Facts;
        SwappedMemory: "memory.swapped_bytes", Bytes, Less, Level, Facts;
        Energy: "energy_joules", Plain, Less, Sum, Sensors;
        EnergyAboveIdle: "energy_above_idle_joules", Plain, Less, Sum, Sensors;
        MeanPower: "mean_watts", Plain, Less, Level, Sensors;
        PeakPower: "peak_watts", Plain, Less, Level, Sensors;
        JoulesPerToken: "joules_per_token", Plain, Less, Level, Sensors;
        JoulesPerTokenAboveIdle: "joules_per_token_above_idle", Plain, Less, Level, Sensors;
        TokensPerJoule: "tokens_per_joule", Plain, More, Level, Sensors;
        TokensPerJouleAboveIdle: "tokens_per_joule_above_idle", Plain, More, Level, Sensors;
        Copied: "copied_bytes", Bytes, Less, Level, Events(&[PageTables]);
        CopiedWorkingSet: "copied_working_set_bytes", Bytes, Less, Level, Events(&[PageTables]);
        SwapStall: "swap_stall_ns", Nanos, Less, Sum, Events(&[Faults, Kernel]);
        CpuWait: "cpu_wait_ns", Nanos, Less, Sum, Facts;
        DeviceWait: "device_wait_ns", Nanos, Less, Sum, Facts;
        DeviceMemory: "memory.device_bytes", Bytes, Less, Level, Facts;
        Cpu: "cpu_ns", Nanos, Less, Sum, Facts;
        WeightRate: "weight_bytes_per_second", Bytes, More, Level, Facts;
    }
    others {
        SwapLatency: "swap_latency_ns", Nanos, Less, Sum, Events(&[Faults, Kernel]);
        FaultHandling: "fault_handling_ns", Nanos, Less, Sum, Events(&[Faults, Kernel]);
        LatencyHistogram: "latency_histogram", Plain, Less, Level, Events(&[Faults, Kernel]);
        Pattern: "pattern", Plain, Less, Level, Events(&[Insertions]);
    }
}

impl Metric {
    /// The comparable metric with this key.
    pub fn named(key: &str) -> Option<Self> {
        Self::COMPARABLE.iter().copied().find(|metric| metric.key() == key)
    }

    pub fn comparable_keys() -> impl Iterator<Item = &'static str> {
        Self::COMPARABLE.iter().map(|metric| metric.key())
    }

    /// The key in a row's JSON. A dot leads into an object, as in `scans.runs`.
    pub fn key(self) -> &'static str {
        self.definition().key
    }

    /// The key up to its dot. A nested object is null as a whole, so this keys its reason.
    pub fn field(self) -> &'static str {
        self.key().split_once('.').map_or(self.key(), |(object, _)| object)
    }

    pub fn unit(self) -> Unit {
        self.definition().unit
    }

    pub fn more_is_better(self) -> bool {
        self.definition().better == Better::More
    }

    pub fn adds_up(self) -> bool {
        self.definition().growth == Growth::Sum
    }

    pub fn is_energy(self) -> bool {
        self.definition().source == Source::Sensors
    }

    pub fn signals(self) -> &'static [Signal] {
        match self.definition().source {
            Source::Events(signals) => signals,
            Source::Facts | Source::Sensors => &[],
        }
    }

    /// The figure, or why there is none.
    pub fn of(self, row: &Row) -> Result<f64, &str> {
        self.value(row).ok_or_else(|| row.measures.unmeasured.reason(self))
    }

    fn value(self, row: &Row) -> Option<f64> {
        let (measures, counts, energy) = (&row.measures, &row.measures.counts, &row.energy);
        let whole = |figure: Option<u64>| figure.map(|figure| figure as f64);
        match self {
            Self::Duration => whole(Some(row.duration_ns)),
            Self::Steps => whole(row.counted_steps),
            Self::Cpu => whole(row.cpu_ns),
            Self::WeightRate => whole(row.weight_bytes_per_second),
            Self::Tokens => whole(row.tokens),
            Self::TokensPerSecond => row.tokens_per_second,
            Self::WorkingSet => whole(measures.working_set_bytes),
            Self::Loaded => whole(counts.loaded_bytes),
            Self::Reloaded => whole(counts.reloaded_bytes),
            Self::Evicted => whole(counts.evicted_bytes),
            Self::UnusedLoaded => whole(measures.unused_loaded_bytes),
            Self::Cached => whole(row.cached_bytes),
            Self::MajorFaults => whole(counts.major_faults),
            Self::MinorFaults => whole(counts.minor_faults),
            Self::BlockedMinorFaults => whole(counts.blocked_minor_faults),
            Self::OtherMajorFaults => whole(row.other_major_faults),
            Self::OtherMinorFaults => whole(row.other_minor_faults),
            Self::SwapFaults => whole(row.swap_faults),
            Self::Stall => whole(counts.stall_ns),
            Self::MajorLatencyP50 => whole(Some(measures.major_latency_ns?.p50)),
            Self::MajorLatencyP90 => whole(Some(measures.major_latency_ns?.p90)),
            Self::MajorLatencyP99 => whole(Some(measures.major_latency_ns?.p99)),
            Self::MajorLatencyMax => whole(Some(measures.major_latency_ns?.max)),
            Self::SequentialShare => measures.sequential_share,
            Self::ScanRuns => whole(Some(measures.scans.as_ref()?.runs)),
            Self::ScanPasses => Some(measures.scans.as_ref()?.passes),
            Self::KernelMajorFaults => whole(Some(row.kernel_counts?.major_faults)),
            Self::KernelMinorFaults => whole(Some(row.kernel_counts?.minor_faults)),
            Self::KernelRead => whole(row.kernel_counts?.read_bytes),
            Self::AnonymousMemory => whole(Some(row.memory?.anonymous_bytes)),
            Self::SwappedMemory => whole(Some(row.memory?.swapped_bytes)),
            Self::Energy => measures.energy_joules,
            Self::EnergyAboveIdle => energy.energy_above_idle_joules,
            Self::MeanPower => energy.mean_watts,
            Self::PeakPower => energy.peak_watts,
            Self::JoulesPerToken => energy.joules_per_token,
            Self::JoulesPerTokenAboveIdle => energy.joules_per_token_above_idle,
            Self::TokensPerJoule => energy.tokens_per_joule,
            Self::TokensPerJouleAboveIdle => energy.tokens_per_joule_above_idle,
            Self::Copied => whole(row.copied_bytes),
            Self::CopiedWorkingSet => whole(row.copied_working_set_bytes),
            Self::SwapStall => whole(row.swap_stall_ns),
            Self::CpuWait => whole(row.cpu_wait_ns),
            Self::DeviceWait => whole(row.device_wait_ns),
            Self::DeviceMemory => whole(row.memory?.device_bytes),
            Self::SwapLatency => whole(row.swap_latency_ns),
            Self::FaultHandling => whole(row.fault_handling_ns),
            Self::LatencyHistogram | Self::Pattern => None,
        }
    }
}

impl serde::Serialize for Metric {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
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

/// A number that serialises as an integer when it is whole.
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
