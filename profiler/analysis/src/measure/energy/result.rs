//! The report's keys about energy. Keys may be added, never changed or removed.

use faultscope_trace::power::Curve;
use schemars::JsonSchema;
use serde::Serialize;

use crate::measure::Unmeasured;

/// The power sensors of the run, and what each measured.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Power {
    pub rails: Vec<RailEnergy>,
    /// The sampling interval of the slowest counted rail.
    pub interval_ns: u64,
    pub idle_watts: Option<f64>,
    /// The summed power of the counted rails.
    #[serde(skip)]
    pub curve: Curve,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RailEnergy {
    pub source: String,
    pub name: String,
    /// Whether it is part of the total, rather than inside another rail.
    pub counted: bool,
    pub energy_joules: Option<f64>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Thermal {
    pub power_mode: Option<String>,
    pub peak_celsius: Option<f64>,
    /// The CPU's clock is that of the fastest core at each reading.
    pub lowest_cpu_mhz: Option<f64>,
    pub highest_cpu_mhz: Option<f64>,
    pub lowest_gpu_mhz: Option<f64>,
    pub highest_gpu_mhz: Option<f64>,
    pub throttled: Option<bool>,
    pub throttled_phases: Vec<String>,
    pub unmeasured: Unmeasured,
}

/// A row's power and efficiency, which follow from its `energy_joules`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Energy {
    pub mean_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub joules_per_token: Option<f64>,
    pub tokens_per_joule: Option<f64>,
    pub energy_above_idle_joules: Option<f64>,
    pub joules_per_token_above_idle: Option<f64>,
    pub tokens_per_joule_above_idle: Option<f64>,
    /// Any reasons to distrust these figures.
    pub energy_flags: Vec<&'static str>,
}
