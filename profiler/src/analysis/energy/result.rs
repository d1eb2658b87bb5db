//! The report's keys about energy. Keys may be added, never changed or removed.

use schemars::JsonSchema;
use serde::Serialize;

/// Of the run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Power {
    /// Times, each with the watts from then until the next; `None` in a gap.
    #[serde(skip)]
    pub curve: Vec<(u64, Option<f64>)>,
}

/// Of a phase, beside its `energy_joules`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Energy {
    pub mean_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub joules_per_token: Option<f64>,
    pub tokens_per_joule: Option<f64>,
    pub energy_above_idle_joules: Option<f64>,
    pub joules_per_token_above_idle: Option<f64>,
    /// Why these figures are not to be trusted, if they are not.
    pub energy_flags: Vec<&'static str>,
}
