//! Energy, from the sensors' readings. It is never estimated.

mod result;
#[cfg(test)]
mod tests;
mod thermal;

use std::ops::Range;

pub use result::*;

use faultscope_engines::name;
use faultscope_trace::power::{RailLog, Reading, Sensors};

use super::{Metric, Phase, Report, Row, Unmeasured};

pub const TOO_SHORT: &str = "too-short";
pub const EXTERNAL_POWER: &str = "external-power";
pub const SENSOR_GAP: &str = "sensor-gap";
pub const THROTTLED: &str = "throttled";
/// A phase whose mean span is shorter than this many sensor intervals is flagged `too-short`.
pub const LEAST_INTERVALS: u64 = 3;
const NO_SENSOR: &str = "no power sensor was read";
const GAP: &str = "a sensor gave no reading for part of the time";
pub(super) const ON_USB: &str =
    "the device was on external power, so its battery does not show what it used";

/// The sensor data that the first pass collects.
#[derive(Default)]
pub struct Readings {
    sensors: Sensors,
    rails: RailLog,
    /// The readings with more than power, such as temperatures, with `rails` emptied.
    others: Vec<(u64, Reading)>,
}

impl Readings {
    pub fn describe(&mut self, sensors: Sensors) {
        *self = Self { rails: RailLog::new(&sensors.rails), sensors, others: Vec::new() };
    }

    pub fn add(&mut self, time_ns: u64, mut reading: Reading) {
        self.rails.add(time_ns, &reading);
        reading.rails = Vec::new();
        if reading != Reading::default() {
            self.others.push((time_ns, reading));
        }
    }

    /// Adds the energy and thermal figures to an otherwise complete report.
    pub fn apply(&self, report: &mut Report) {
        let absence = self.sensors.absence.as_deref().unwrap_or(NO_SENSOR);
        let power = (!self.sensors.rails.is_empty()).then(|| self.power(report)).ok_or(absence);
        let has_total = self.sensors.rails.iter().any(|rail| rail.counted);
        let of_total = power.as_ref().ok().filter(|_| has_total).ok_or(absence);
        for phase in &mut report.phases {
            self.fill(&times_of(phase), &mut phase.row, of_total);
        }
        let whole = 0..report.total.row.duration_ns;
        self.fill(&[whole], &mut report.total.row, of_total);
        report.power = report.unmeasured.note("power", power);
        let thermal = self.thermal(&report.phases).ok_or("no thermal sensor or clock was read");
        report.thermal = report.unmeasured.note("thermal", thermal);
    }

    fn power(&self, report: &Report) -> Power {
        let whole = 0..report.total.row.duration_ns;
        let rails = self.rails.curves().map(|(rail, curve)| {
            let spent = curve.spent(std::slice::from_ref(&whole)).ok_or(GAP);
            let on_usb = self.others.iter().any(|(_, reading)| reading.external_power);
            let mut unmeasured = Unmeasured::default();
            RailEnergy {
                source: rail.source.clone(),
                name: rail.name.clone(),
                counted: rail.counted,
                energy_joules: unmeasured.note(
                    "energy_joules",
                    if on_usb { Err(ON_USB) } else { spent.map(|spent| spent.joules) },
                ),
                unmeasured,
            }
        });
        let slowest = self.sensors.rails.iter().max_by_key(|rail| (rail.counted, rail.interval_ns));
        let interval_ns = slowest.map_or(0, |rail| rail.interval_ns);
        let curve = self.rails.total().unwrap_or_default();
        let in_idle_phase = || {
            let times = times_of(report.phase(name::IDLE)?).into_iter();
            let longest = times.max_by_key(|time| time.end - time.start)?;
            (longest.end - longest.start >= interval_ns.saturating_mul(LEAST_INTERVALS))
                .then(|| curve.mean_watts(longest))?
        };
        let idle = self.sensors.idle_watts.or_else(in_idle_phase);
        let mut unmeasured = Unmeasured::default();
        let idle_watts = unmeasured
            .note("idle_watts", idle.ok_or("the device was not seen idle; give --idle-watts"));
        Power { rails: rails.collect(), interval_ns, idle_watts, curve, unmeasured }
    }

    fn fill(&self, times: &[Range<u64>], row: &mut Row, power: Result<&Power, &str>) {
        let on_usb = self.is_true_during(times, |reading| reading.external_power.then_some(true));
        let spent =
            power.and_then(
                |power| if on_usb { Err(ON_USB) } else { power.curve.spent(times).ok_or(GAP) },
            );
        let is_short = |power: &Power| {
            row.duration_ns / (times.len() as u64)
                < power.interval_ns.saturating_mul(LEAST_INTERVALS)
        };
        let flags = [
            (TOO_SHORT, power.is_ok_and(is_short)),
            (EXTERNAL_POWER, on_usb),
            (SENSOR_GAP, spent.err() == Some(GAP)),
            (THROTTLED, self.is_true_during(times, |reading| reading.throttled)),
        ];
        let seconds = row.duration_ns as f64 / 1e9;
        let joules = spent.map(|spent| spent.joules);
        let above_idle = joules.and_then(|joules| {
            let idle = power?.idle_watts.ok_or("the idle power is not known; give --idle-watts")?;
            Ok(joules - idle * seconds)
        });
        let tokens = row.tokens.filter(|&n| n > 0).ok_or("the phase source gave no token count");
        let per_token = |joules: Result<f64, _>| Ok(joules? / tokens? as f64);
        let per_joule = |joules| {
            per_token(joules).and_then(|joules: f64| {
                if joules > 0.0 { Ok(1.0 / joules) } else { Err("the energy was not above zero") }
            })
        };
        let reasons = &mut row.measures.unmeasured;
        row.measures.energy_joules = reasons.renote(Metric::Energy.field(), joules);
        row.energy = Energy {
            mean_watts: reasons
                .note_metric(Metric::MeanPower, joules.map(|joules| joules / seconds)),
            peak_watts: reasons.note_metric(Metric::PeakPower, spent.map(|spent| spent.peak_watts)),
            joules_per_token: reasons.note_metric(Metric::JoulesPerToken, per_token(joules)),
            tokens_per_joule: reasons.note_metric(Metric::TokensPerJoule, per_joule(joules)),
            energy_above_idle_joules: reasons.note_metric(Metric::EnergyAboveIdle, above_idle),
            joules_per_token_above_idle: reasons
                .note_metric(Metric::JoulesPerTokenAboveIdle, per_token(above_idle)),
            tokens_per_joule_above_idle: reasons
                .note_metric(Metric::TokensPerJouleAboveIdle, per_joule(above_idle)),
            energy_flags: flags
                .into_iter()
                .filter_map(|(flag, applies)| applies.then_some(flag))
                .collect(),
        };
    }

    /// Whether `flag` is true in one of `times` or, lacking a reading there, shortly before it.
    fn is_true_during(
        &self,
        times: &[Range<u64>],
        flag: impl Fn(&Reading) -> Option<bool>,
    ) -> bool {
        const LASTS_NS: u64 = 500_000_000;
        times.iter().any(|time| {
            let [early, first, end] = [time.start.saturating_sub(LASTS_NS), time.start, time.end]
                .map(|at| self.others.partition_point(|(time_ns, _)| *time_ns < at));
            let answers = |range: Range<usize>| {
                let readings = self.others.get(range).unwrap_or_default();
                readings.iter().filter_map(|(_, reading)| flag(reading))
            };
            answers(first..end).reduce(|a, b| a || b).or_else(|| answers(early..first).next_back())
                == Some(true)
        })
    }
}

fn times_of(phase: &Phase) -> Vec<Range<u64>> {
    let times = phase.spans.iter().flat_map(|span| {
        let own = span.start_ns..span.start_ns.saturating_add(span.duration_ns);
        span.merged_times.iter().cloned().chain(span.merged_spans.is_none().then_some(own))
    });
    times.collect()
}
