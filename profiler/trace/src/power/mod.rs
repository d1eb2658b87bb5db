//! What the device's power and thermal sensors read.

mod curve;
mod rail_log;

pub use curve::Curve;
pub use rail_log::RailLog;
use serde::{Deserialize, Serialize};

/// The sensors that were found. A later description replaces an earlier one and its readings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sensors {
    /// Empty when only temperature and clocks were read.
    pub rails: Vec<Rail>,
    pub power_mode: Option<String>,
    pub idle_watts: Option<f64>,
    /// Why there is no rail.
    pub absence: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    pub source: String,
    pub name: String,
    /// Whether it is part of the total, rather than inside another rail.
    pub counted: bool,
    pub quantity: Quantity,
    /// The time between two fresh values.
    pub interval_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    Watts,
    /// A running total, which starts again from 0 at `wraps_at`.
    Joules {
        wraps_at: Option<f64>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// By index into the rails. `None` is a read that failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<(usize, Option<f64>)>,
    /// The temperature of the hottest zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub celsius: Option<f64>,
    /// The clock of the fastest core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_mhz: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_mhz: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled: Option<bool>,
    /// The device is on external power, so the measured battery does not show its consumption.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub external_power: bool,
}

/// The rails that sum to a Jetson's total, for each kind of board. These include the other rails.
const JETSON_TOTALS: [&[&str]; 5] = [
    &["VDD_IN"],
    &["VIN"],
    &["POM_5V_IN"],
    &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"],
    &["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"],
];

impl Sensors {
    /// `names` are distinct, and in upper case.
    pub fn of_jetson(source: &str, names: &[String], interval_ns: u64) -> Self {
        let total = JETSON_TOTALS
            .iter()
            .find(|total| total.iter().all(|rail| names.iter().any(|name| name == rail)));
        let rails = names.iter().map(|name| Rail {
            source: source.to_owned(),
            name: name.clone(),
            counted: total.is_some_and(|total| total.contains(&name.as_str())),
            quantity: Quantity::Watts,
            interval_ns,
        });
        let absence = (total.is_none() && !names.is_empty()).then(|| {
            format!(
                "it is not known how the rails {} add up; each has its own figure in `power.rails`",
                names.join(", ")
            )
        });
        Self { rails: rails.collect(), absence, ..Self::default() }
    }
}
