//! A Pixel's on-device power monitors. Their rails do not overlap, and cover most of the phone.

use std::path::Path;

use faultscope_trace::power::{Quantity, Rail, Reading, Sensors};

use super::{Source, sysfs};

pub fn find(root: &Path, interval_ns: u64) -> Option<Source> {
    let devices = sysfs::entries(root.join("sys/bus/iio/devices"), "iio:device").into_iter();
    let files = Vec::from_iter(
        devices.map(|device| device.join("energy_value")).filter(|path| path.exists()),
    );
    let counters = move || {
        let text = Vec::from_iter(files.iter().filter_map(sysfs::text)).join("\n");
        Vec::from_iter(text.lines().filter_map(counter))
    };
    let mut names = Vec::from_iter(counters().into_iter().map(|(name, ..)| name));
    names.sort();
    names.dedup();
    names.first()?;
    let rails = names.iter().map(|name| Rail {
        source: "odpm".to_owned(),
        name: name.clone(),
        counted: true,
        quantity: Quantity::Joules { wraps_at: None },
        interval_ns,
    });
    let sensors = Sensors { rails: rails.collect(), ..Sensors::default() };
    let mut stamps = vec![None; names.len()];
    let read = move |reading: &mut Reading| {
        let counters = counters();
        for (rail, (name, last)) in names.iter().zip(&mut stamps).enumerate() {
            match counters.iter().find(|counter| counter.0 == *name) {
                // The driver gives its last sample again until it has a new one.
                Some(&(_, stamp, _)) if last.replace(stamp) == Some(stamp) => {}
                found => reading.rails.push((rail, found.map(|&(.., joules)| joules))),
            }
        }
    };
    Some(Source { sensors, read: Box::new(read) })
}

/// The rail, time stamp and joules of `CH0(T=358356)[S10M_VDD_TPU], 3361156`.
fn counter(line: &str) -> Option<(String, u64, f64)> {
    let (stamp, rest) = line.split_once("(T=")?.1.split_once(")[")?;
    let (name, microjoules) = rest.split_once("],")?;
    Some((
        name.to_owned(),
        stamp.parse().ok()?,
        microjoules.trim().parse::<u64>().ok()? as f64 / 1e6,
    ))
}
