//! Intel's and AMD's energy counters.

use std::path::Path;

use faultscope_trace::power::{Quantity, Rail, Sensors};

use super::{Source, sysfs};

pub fn find(root: &Path, interval_ns: u64) -> Option<Source> {
    // The colon leaves out `intel-rapl-mmio`, which shows a package again.
    let zones = sysfs::entries(root.join("sys/class/powercap"), "intel-rapl:");
    zones.first()?;
    let (mut sensors, mut counters) = (Sensors::default(), Vec::new());
    for zone in zones.iter().filter(|zone| sysfs::number(zone.join("energy_uj")).is_some()) {
        let Some(name) = sysfs::text(zone.join("name")) else { continue };
        let wraps_at = sysfs::number(zone.join("max_energy_range_uj")).map(|most| most / 1e6);
        // `core` and `uncore` lie inside a package, and the packages inside `psys`.
        let counted = name.starts_with("package") || name == "dram";
        let quantity = Quantity::Joules { wraps_at };
        sensors.rails.push(Rail {
            source: "rapl".to_owned(),
            name,
            counted,
            quantity,
            interval_ns,
        });
        counters.push(zone.join("energy_uj"));
    }
    sensors.absence =
        counters.is_empty().then(|| "RAPL's counters are for root only; use sudo".to_owned());
    let joules = |counter| Some(sysfs::number(counter)? / 1e6);
    Some(Source {
        sensors,
        read: Box::new(move |reading| {
            reading.rails.extend(counters.iter().cloned().map(joules).enumerate())
        }),
    })
}
