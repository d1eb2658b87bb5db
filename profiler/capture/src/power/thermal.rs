//! Temperature, clocks, throttling and a Jetson's power mode.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use faultscope_trace::power::{Reading, Sensors};

use super::{Source, sysfs};

/// A phone has some eighty zones, and each read is slow.
pub const INTERVAL: Duration = Duration::from_millis(500);
/// Outside this, a zone is switched off or shows something else, such as a battery's charge.
const PLAUSIBLE_CELSIUS: std::ops::Range<f64> = -40.0..150.0;
/// Cooling devices that lower a clock, unlike a fan.
const SLOWING: [&str; 5] = ["cpufreq", "devfreq", "processor", "thermal-cpu", "thermal-gpu"];
const GPUS: [&str; 5] = ["gpu", "kgsl-3d", "mali", "ga10b", "gv11b"];

pub fn find(root: &Path) -> Option<Source> {
    let thermal = root.join("sys/class/thermal");
    let typed = |prefix, wanted: &dyn Fn(&str) -> bool, file: &str| {
        let is_wanted = |device: &PathBuf| {
            sysfs::text(device.join("type")).is_some_and(|kind| wanted(&kind.to_lowercase()))
        };
        Vec::from_iter(
            sysfs::entries(&thermal, prefix)
                .into_iter()
                .filter(is_wanted)
                .map(|device| device.join(file)),
        )
    };
    // An older Jetson's PMIC always says 100 °C, and a Snapdragon's trip zones give their limit.
    let is_sensor = |kind: &str| !kind.starts_with("pmic-die") && !kind.contains("-trip-");
    let zones = typed("thermal_zone", &is_sensor, "temp");
    let coolers = typed(
        "cooling_device",
        &|kind| SLOWING.iter().any(|prefix| kind.starts_with(prefix)),
        "cur_state",
    );
    let policies = sysfs::entries(root.join("sys/devices/system/cpu/cpufreq"), "policy");
    let cpus = Vec::from_iter(policies.iter().map(|policy| policy.join("scaling_cur_freq")));
    let devices = sysfs::entries(root.join("sys/class/devfreq"), "").into_iter();
    let is_gpu = |device: &PathBuf| {
        device
            .file_name()
            .is_some_and(|name| GPUS.iter().any(|gpu| name.to_string_lossy().contains(gpu)))
    };
    let gpus = Vec::from_iter(devices.filter(is_gpu).map(|device| device.join("cur_freq")));
    let sensors = Sensors { power_mode: power_mode(root), ..Sensors::default() };
    if zones.is_empty() && cpus.is_empty() && gpus.is_empty() && sensors.power_mode.is_none() {
        return None;
    }
    let mut over_current = OverCurrent::find(root);
    let mut last = None::<Instant>;
    let read = move |reading: &mut Reading| {
        if last.is_some_and(|last| last.elapsed() < INTERVAL) {
            return;
        }
        last = Some(Instant::now());
        let values = |files: &[PathBuf], scale: f64| {
            Vec::from_iter(files.iter().filter_map(sysfs::number).map(|value| value / scale))
        };
        let highest =
            |values: Vec<f64>, known: Option<f64>| values.into_iter().chain(known).reduce(f64::max);
        let mut celsius = values(&zones, 1e3);
        celsius.retain(|degrees| PLAUSIBLE_CELSIUS.contains(degrees));
        reading.celsius = highest(celsius, reading.celsius);
        reading.cpu_mhz = highest(values(&cpus, 1e3), None);
        reading.gpu_mhz = highest(values(&gpus, 1e6), reading.gpu_mhz);
        reading.throttled =
            reading.throttled.max(highest(values(&coolers, 1.0), None).map(|state| state > 0.0));
        reading.throttled = reading.throttled.max(over_current.has_tripped());
    };
    Some(Source { sensors, read: Box::new(read) })
}

/// A Jetson that draws too much halves its clocks for a moment, which shows only in these counters.
struct OverCurrent {
    counters: Vec<PathBuf>,
    events: Option<f64>,
}

impl OverCurrent {
    fn find(root: &Path) -> Self {
        let chips = sysfs::entries(root.join("sys/class/hwmon"), "hwmon");
        let files = chips.iter().flat_map(|chip| sysfs::entries(chip, "oc"));
        let counters = files.filter(|file| file.to_string_lossy().ends_with("_event_cnt"));
        let mut found = Self { counters: counters.collect(), events: None };
        found.has_tripped();
        found
    }

    /// Since the last call. `None` without counters.
    fn has_tripped(&mut self) -> Option<bool> {
        let events = self.counters.iter().filter_map(sysfs::number).reduce(|a, b| a + b)?;
        Some(self.events.replace(events).is_some_and(|before| events > before))
    }
}

/// From `pmode:0002`, and `< POWER_MODEL ID=2 NAME=MODE_30W >`.
fn power_mode(root: &Path) -> Option<String> {
    let status = sysfs::text(root.join("var/lib/nvpmodel/status"))?;
    let id: u32 =
        status.split_whitespace().find_map(|word| word.strip_prefix("pmode:"))?.parse().ok()?;
    let modes = sysfs::text(root.join("etc/nvpmodel.conf")).unwrap_or_default();
    let name = modes.lines().filter(|line| line.trim_start().starts_with('<')).find_map(|line| {
        let field = |key| line.split(['<', '>', ' ', '\t']).find_map(|word| word.strip_prefix(key));
        field("NAME=").filter(|_| field("ID=").and_then(|number| number.parse().ok()) == Some(id))
    });
    Some(name.map_or(format!("mode {id}"), str::to_owned))
}
