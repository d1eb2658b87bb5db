//! A Jetson's power monitors.

use std::path::Path;

use faultscope_trace::power::Sensors;

use super::{Source, sysfs};

/// Higher numbers are the shunts' voltages and their sum.
const CHANNELS: [u8; 3] = [1, 2, 3];

pub fn find(root: &Path, mut interval_ns: u64) -> Option<Source> {
    let (mut names, mut channels) = (Vec::new(), Vec::new());
    let chips = sysfs::entries(root.join("sys/class/hwmon"), "hwmon").into_iter();
    for chip in chips {
        let labels = match sysfs::text(chip.join("name")).as_deref() {
            Some("ina3221") => {
                CHANNELS.map(|number| (number, format!("in{number}_label"))).to_vec()
            }
            // Thor's total. The chip has one channel, and the label is the chip's own.
            Some("ina238") => vec![(1, "label".to_owned())],
            _ => continue,
        };
        let averaging_ms = sysfs::number(chip.join("update_interval")).unwrap_or(0.0);
        interval_ns = interval_ns.max((averaging_ms * 1e6) as u64);
        for (number, label) in labels {
            let name = sysfs::text(chip.join(label)).map(|label| label.to_uppercase());
            if let Some(name) = name.filter(|name| name != "NC" && !names.contains(name)) {
                names.push(name);
                channels
                    .push(["in", "curr"].map(|kind| chip.join(format!("{kind}{number}_input"))));
            }
        }
    }
    let [_, current] = channels.first()?;
    let sensors = match sysfs::number(current) {
        Some(_) => Sensors::of_jetson("ina3221", &names, interval_ns),
        None => Sensors {
            absence: Some("the INA3221 cannot be read; use sudo".into()),
            ..Sensors::default()
        },
    };
    let watts = |[millivolts, milliamps]: &[_; 2]| {
        Some(sysfs::number(millivolts)? * sysfs::number(milliamps)? / 1e6)
    };
    Some(Source {
        sensors,
        read: Box::new(move |reading| reading.rails.extend(channels.iter().map(watts).enumerate())),
    })
}
