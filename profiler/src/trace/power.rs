//! What the device's power and thermal sensors read.

use serde::{Deserialize, Serialize};

/// A later one replaces an earlier one, with its readings.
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
    /// Of the hottest zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub celsius: Option<f64>,
    /// Of the fastest core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_mhz: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_mhz: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled: Option<bool>,
    /// The battery that is being measured is not what powers the device.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub external_power: bool,
}
