//! The options about power sensors.

use std::{path::PathBuf, time::Duration};

use faultscope_text::units::parse_duration;

#[derive(Clone, clap::Args)]
pub struct PowerOptions {
    /// Do not read power, temperature or clock-frequency sensors
    #[arg(long)]
    pub no_power: bool,
    /// How often the power sensors are read
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    pub power_interval: Duration,
    /// The device's idle power [default: measured for a moment before the command starts]
    #[arg(long, value_name = "WATTS", value_parser = parse_watts)]
    pub idle_watts: Option<f64>,
    /// Look for the sensors below this folder, such as the host's root in a container
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    pub sensor_root: PathBuf,
}

/// The power options of `top` and `metrics`.
#[derive(clap::Args)]
pub struct LivePowerOptions {
    /// Do not read power sensors
    #[arg(long)]
    no_power: bool,
    /// Look for the sensors below this folder, such as the host's root in a container
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    sensor_root: PathBuf,
}

impl LivePowerOptions {
    pub fn each_second(&self) -> PowerOptions {
        let (no_power, sensor_root) = (self.no_power, self.sensor_root.clone());
        // Two readings a second, so that no second goes without one.
        PowerOptions {
            no_power,
            power_interval: Duration::from_millis(500),
            idle_watts: None,
            sensor_root,
        }
    }
}

pub fn parse_watts(text: &str) -> Result<f64, &'static str> {
    let watts = text.trim().trim_end_matches(['w', 'W', ' ']).parse().ok();
    watts.filter(|watts: &f64| (0.0..1e6).contains(watts)).ok_or("expected watts, such as 4.5")
}
