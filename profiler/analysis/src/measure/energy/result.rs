//! The report's keys about energy. Keys may be added, never changed or removed.

use faultscope_trace::power::Curve;
use schemars::JsonSchema;
use serde::Serialize;

use crate::measure::Unmeasured;

/// The power sensors of the run, and what each measured.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Power {
    /// Every rail, with its own energy.
    pub rails: Vec<RailEnergy>,
    /// The sampling interval of the slowest counted rail.
    pub interval_ns: u64,
    /// The device's power at rest.
    pub idle_watts: Option<f64>,
    /// The summed power of the counted rails.
    #[serde(skip)]
    pub curve: Curve,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RailEnergy {
    /// The kind of sensor, such as `rapl`, `odpm` or `battery`.
    pub source: String,
    /// The sensor's name for the rail.
    pub name: String,
    /// Whether it is part of the total, rather than inside another rail.
    pub counted: bool,
    /// From the device's sensors, whichever process drew it.
    pub energy_joules: Option<f64>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Thermal {
    /// A Jetson's power mode.
    pub power_mode: Option<String>,
    /// The hottest zone's peak.
    pub peak_celsius: Option<f64>,
    /// The CPU's clock is that of the fastest core at each reading.
    pub lowest_cpu_mhz: Option<f64>,
    /// The highest clock of the CPU's fastest core.
    pub highest_cpu_mhz: Option<f64>,
    /// The GPU's lowest clock.
    pub lowest_gpu_mhz: Option<f64>,
    /// The GPU's highest clock.
    pub highest_gpu_mhz: Option<f64>,
    /// Whether the device lowered its clocks.
    pub throttled: Option<bool>,
    /// The phases in which the device lowered its clocks.
    pub throttled_phases: Vec<String>,
    pub unmeasured: Unmeasured,
}

/// A row's power and efficiency, which follow from its `energy_joules`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Energy {
    /// The energy over the time.
    pub mean_watts: Option<f64>,
    /// The highest reading.
    pub peak_watts: Option<f64>,
    /// The energy over the tokens.
    pub joules_per_token: Option<f64>,
    /// The tokens over the energy.
    pub tokens_per_joule: Option<f64>,
    /// The energy less what the idle device would have used.
    pub energy_above_idle_joules: Option<f64>,
    /// Joules a token, counting only the power above idle.
    pub joules_per_token_above_idle: Option<f64>,
    /// Tokens a joule, counting only the power above idle.
    pub tokens_per_joule_above_idle: Option<f64>,
    /// Any reasons to distrust these figures.
    pub energy_flags: Vec<&'static str>,
}
