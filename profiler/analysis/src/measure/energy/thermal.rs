//! Temperature, clocks and throttling over a run.

use faultscope_trace::power::Reading;

use super::{Readings, THROTTLED, Thermal};
use crate::measure::{Phase, Unmeasured};

impl Readings {
    pub(super) fn thermal(&self, phases: &[Phase]) -> Option<Thermal> {
        const NONE: &str = "the device does not show it";
        let readings = || self.others.iter().map(|(_, reading)| reading);
        let mut unmeasured = Unmeasured::default();
        let mut extreme = |key, of: fn(&Reading) -> Option<f64>, pick: fn(f64, f64) -> f64| {
            unmeasured.note(key, readings().filter_map(of).reduce(pick).ok_or(NONE))
        };
        let throttled =
            phases.iter().filter(|phase| phase.row.energy.energy_flags.contains(&THROTTLED));
        let thermal = Thermal {
            peak_celsius: extreme("peak_celsius", |reading| reading.celsius, f64::max),
            lowest_cpu_mhz: extreme("lowest_cpu_mhz", |reading| reading.cpu_mhz, f64::min),
            highest_cpu_mhz: extreme("highest_cpu_mhz", |reading| reading.cpu_mhz, f64::max),
            lowest_gpu_mhz: extreme("lowest_gpu_mhz", |reading| reading.gpu_mhz, f64::min),
            highest_gpu_mhz: extreme("highest_gpu_mhz", |reading| reading.gpu_mhz, f64::max),
            power_mode: unmeasured.note("power_mode", self.sensors.power_mode.clone().ok_or(NONE)),
            throttled: unmeasured.note(
                "throttled",
                readings().filter_map(|reading| reading.throttled).max().ok_or(NONE),
            ),
            throttled_phases: throttled.map(|phase| phase.name.clone()).collect(),
            unmeasured,
        };
        let figures = [thermal.peak_celsius, thermal.lowest_cpu_mhz, thermal.lowest_gpu_mhz];
        (figures.iter().any(Option::is_some)
            || thermal.power_mode.is_some()
            || thermal.throttled.is_some())
        .then_some(thermal)
    }
}
