//! Imports a Jetson's tegrastats log, as a trace of its own or as power readings added to another.

mod line;
mod log;
#[cfg(test)]
mod tests;
mod timing;

use std::{
    io::{BufRead, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use faultscope_trace::{
    Event, Fact, Outcome, Reader, Signal, System, Writer,
    power::{RailLog, Reading, Sensors},
};

use self::{log::Log, timing::Timing};
use crate::convert::bare_header;

/// Idle power is the mean over this long before the trace starts.
const IDLE_NS: i128 = 5_000_000_000;
const NO_RAILS: &str = "the log has no power rails; run tegrastats with sudo";

#[derive(Default)]
pub struct Options {
    pub onto: Option<PathBuf>,
    pub interval: Option<Duration>,
    /// How long before the trace the log began.
    pub lead: Option<Duration>,
    pub utc_offset_minutes: Option<i32>,
    pub idle_watts: Option<f64>,
}

pub fn begins(head: &[u8]) -> bool {
    console::strip_ansi_codes(&String::from_utf8_lossy(head))
        .split(['\n', '\r'])
        .take(20)
        .any(|text| line::parse(text).is_some())
}

pub fn import(input: impl BufRead, options: &Options, out: impl Write) -> Result<()> {
    let Log { names, seconds, readings, is_cut } = Log::read(input)?;
    let timing = Timing::of(&seconds, options.interval)?;
    let mut warnings = Vec::new();
    let mut warn = |message: &str| warnings.push(Fact::Warning { message: message.to_owned() });
    if is_cut {
        warn("the log is cut or damaged, and was read up to there; copy it again");
    }
    if !timing.is_dated && options.interval.is_none() {
        warn("the log has no dates, so its lines are taken as 1 s apart; if not, give --interval");
    }
    if names.is_empty() {
        warn(NO_RAILS);
    }
    let mut sensors = Sensors::of_jetson("tegrastats", &names, timing.interval_ns);
    sensors.absence.get_or_insert_with(|| NO_RAILS.to_owned());
    let mut origin = timing.times[0] + options.lead.unwrap_or_default().as_nanos() as i128;
    let mut writer = match &options.onto {
        None => standalone_trace(out, timing.times[timing.times.len() - 1] - origin)?,
        Some(path) => {
            let failed = || format!("cannot read {}", path.display());
            let mut trace = Reader::open(path).with_context(failed)?;
            trace.for_each_fact(|_, fact| {
                if let Fact::Sensors(own) = fact {
                    sensors.power_mode = own.power_mode;
                }
            })?;
            let start_ns = trace.header().clock.realtime_ns;
            if options.lead.is_none() && timing.is_dated && start_ns > 0 {
                let duration_ns = trace.duration_ns()?;
                origin = timing.origin(start_ns, duration_ns, options.utc_offset_minutes)?;
                if options.utc_offset_minutes.is_none() && origin != i128::from(start_ns) {
                    warn(&format!(
                        "the log's dates are taken as {}; if the device is in another time zone, \
                         the log is of another run",
                        timing::zone_name(origin - i128::from(start_ns))
                    ));
                }
            } else if options.lead.is_none() {
                warn("the log is taken to begin with the trace; if it began earlier, give --lead");
            }
            Writer::after_copy_of(path, out)?
        }
    };
    let timed = Vec::from_iter(timing.times.iter().map(|time| time - origin).zip(readings));
    let first = timed.partition_point(|(time, _)| *time < 0);
    sensors.idle_watts = options.idle_watts.or_else(|| idle_watts(&sensors, &timed[..first]));
    let at_start = first
        .checked_sub(1)
        .and_then(|before| Some((0, interpolate(&timed[before], timed.get(first)?))));
    let readings = at_start.into_iter().chain(timed.into_iter().skip(first));
    let facts = [(0, Fact::Sensors(sensors))]
        .into_iter()
        .chain(readings.map(|(time, reading)| (time, Fact::Reading(reading))));
    for (time, fact) in facts.chain(warnings.into_iter().map(|warning| (0, warning))) {
        writer.write(&Event {
            time_ns: u64::try_from(time).unwrap_or(u64::MAX),
            kind: fact.into(),
        })?;
    }
    Ok(writer.flush()?)
}

fn standalone_trace<W: Write>(out: W, duration_ns: i128) -> Result<Writer<W>> {
    let system = System { kernel: None, arch: None, page_size: 4096 };
    let mut writer = Writer::new(out, &bare_header("tegrastats", system))?;
    let reason = "a tegrastats log does not show it".to_owned();
    for fact in [Fact::Missing { signal: Signal::Kernel, reason }, Fact::End(Outcome::default())] {
        writer.write(&Event {
            time_ns: u64::try_from(duration_ns).unwrap_or(0),
            kind: fact.into(),
        })?;
    }
    Ok(writer)
}

/// Interpolates the reading at time 0 from those on either side.
fn interpolate((early, before): &(i128, Reading), (late, after): &(i128, Reading)) -> Reading {
    let share = -*early as f64 / (late - early) as f64;
    let pairs = before.rails.iter().zip(&after.rails);
    let rails =
        pairs.map(|(&(rail, a), &(_, b))| (rail, a.zip(b).map(|(a, b)| a + (b - a) * share)));
    Reading { rails: rails.collect(), ..before.clone() }
}

fn idle_watts(sensors: &Sensors, earlier: &[(i128, Reading)]) -> Option<f64> {
    let recent = &earlier[earlier.partition_point(|(time, _)| *time < -IDLE_NS)..];
    let mut readings = RailLog::new(&sensors.rails);
    recent.iter().for_each(|(time, reading)| readings.add((time + IDLE_NS) as u64, reading));
    readings
        .total()?
        .mean_watts((recent.first()?.0 + IDLE_NS) as u64..(recent.last()?.0 + IDLE_NS) as u64)
}
