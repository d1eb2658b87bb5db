//! The options about power sensors.

use std::{path::PathBuf, time::Duration};

use crate::units::parse_duration;

#[derive(Clone, clap::Args)]
pub struct PowerOptions {
    /// Read no power, thermal or clock sensor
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

pub fn parse_watts(text: &str) -> Result<f64, &'static str> {
    let watts = text.trim().trim_end_matches(['w', 'W', ' ']).parse().ok();
    watts.filter(|watts: &f64| (0.0..1e6).contains(watts)).ok_or("expected watts, such as 4.5")
}
