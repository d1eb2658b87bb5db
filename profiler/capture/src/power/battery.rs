//! A phone's fuel gauge. Vendors differ in unit and sign.

use std::path::Path;

use faultscope_trace::power::{Quantity, Rail, Reading, Sensors};

use super::{Source, sysfs};

/// Gauges average over about this long.
const INTERVAL_NS: u64 = 1_000_000_000;
/// No phone that is awake draws less than 20 mA, and none more than 20 A.
const MAX_MILLIAMPS: f64 = 20_000.0;
const MAX_MILLIVOLTS: f64 = 100_000.0;

pub fn find(root: &Path, interval_ns: u64) -> Option<Source> {
    let supplies = sysfs::entries(root.join("sys/class/power_supply"), "").into_iter();
    let (mut batteries, chargers): (Vec<_>, Vec<_>) =
        supplies.partition(|supply| sysfs::text(supply.join("type")).as_deref() == Some("Battery"));
    // A mouse or a stylus has a battery too.
    batteries.retain(|supply| {
        sysfs::text(supply.join("scope")).as_deref() != Some("Device")
            && supply.join("current_now").exists()
    });
    let battery =
        batteries.iter().find(|supply| supply.ends_with("battery")).or(batteries.first())?.clone();
    let rail = Rail {
        source: "battery".to_owned(),
        name: "battery".to_owned(),
        counted: true,
        quantity: Quantity::Watts,
        interval_ns: interval_ns.max(INTERVAL_NS),
    };
    let sensors = match sysfs::number(battery.join("current_now")) {
        Some(_) => Sensors { rails: vec![rail], ..Sensors::default() },
        None => Sensors {
            absence: Some("the battery's gauge cannot be read without root".into()),
            ..Sensors::default()
        },
    };
    let mut counts_microamps = false;
    let read = move |reading: &mut Reading| {
        let values = sysfs::number(battery.join("current_now"))
            .zip(sysfs::number(battery.join("voltage_now")));
        let watts = values.map(|(current, voltage)| {
            counts_microamps |= current.abs() >= MAX_MILLIAMPS;
            let amps = current.abs() / if counts_microamps { 1e6 } else { 1e3 };
            amps * voltage / if voltage >= MAX_MILLIVOLTS { 1e6 } else { 1e3 }
        });
        reading.rails.push((0, watts));
        let is_charging = matches!(
            sysfs::text(battery.join("status")).as_deref(),
            Some("Charging" | "Full" | "Not charging")
        );
        let is_charger = |supply: &&std::path::PathBuf| {
            sysfs::text(supply.join("type")).is_some_and(|kind| {
                ["USB", "Mains", "Wireless"].iter().any(|charger| kind.starts_with(charger))
            })
        };
        let is_plugged = chargers
            .iter()
            .filter(is_charger)
            .any(|supply| sysfs::number(supply.join("online")) > Some(0.0));
        reading.external_power = is_charging || is_plugged;
    };
    Some(Source { sensors, read: Box::new(read) })
}
