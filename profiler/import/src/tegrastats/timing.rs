//! When each line was written. Stamps are whole seconds on a clock whose time zone is not given.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

const SECOND: i128 = 1_000_000_000;
/// tegrastats' own default.
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
/// Every UTC offset is a multiple of 15 minutes, and at most 14 hours.
const ZONE_STEP: i128 = 15 * 60 * SECOND;
const ZONE_STEPS: i128 = 14 * 4;

pub struct Timing {
    /// Nanoseconds on the log's clock.
    pub times: Vec<i128>,
    pub interval_ns: u64,
    pub is_dated: bool,
}

impl Timing {
    pub fn of(seconds: &[Option<u64>], interval: Option<Duration>) -> Result<Self> {
        let given = interval.unwrap_or(USUAL_INTERVAL).as_nanos() as i128;
        let Some(stamps) = seconds.iter().copied().collect::<Option<Vec<_>>>() else {
            ensure!(
                seconds.iter().all(Option::is_none),
                "only some of its lines have a date; import each log by itself"
            );
            let times = (0..seconds.len() as i128).map(|line| line * given).collect();
            return Ok(Self { times, interval_ns: given as u64, is_dated: false });
        };
        if let Some(back) = stamps.windows(2).position(|pair| pair[1] < pair[0]) {
            bail!(
                "its time goes backwards at sample {}; cut the log there, and import one part",
                back + 2
            );
        }
        let groups = Vec::from_iter(stamps.chunk_by(|a, b| a == b));
        // The first and the last second are only partly in the log.
        let whole = if groups.len() > 2 { &groups[1..] } else { &groups[..] };
        let mut intervals = Vec::from_iter(
            whole
                .windows(2)
                .map(|pair| i128::from(pair[1][0] - pair[0][0]) * SECOND / pair[0].len() as i128),
        );
        intervals.sort_unstable();
        let interval_ns = intervals
            .get(intervals.len() / 2)
            .filter(|_| interval.is_none())
            .copied()
            .unwrap_or(given);
        let mut times = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let count = group.len() as i128;
            let is_partial = index == 0 || index + 1 == groups.len();
            let step = if is_partial { interval_ns.min(SECOND / count) } else { SECOND / count };
            let start =
                i128::from(group[0]) * SECOND + if index == 0 { SECOND - count * step } else { 0 };
            times.extend((0..count).map(|line| start + line * step + step / 2));
        }
        Ok(Self { times, interval_ns: interval_ns as u64, is_dated: true })
    }

    /// What the log's clock read when a trace began, which was at `start_ns` in UTC.
    pub fn origin(
        &self,
        start_ns: u64,
        duration_ns: u64,
        utc_offset_minutes: Option<i32>,
    ) -> Result<i128> {
        let (first, last) = (self.times[0], self.times[self.times.len() - 1]);
        let offsets = match utc_offset_minutes {
            Some(minutes) => vec![i128::from(minutes) * 60 * SECOND],
            None => (-ZONE_STEPS..=ZONE_STEPS).map(|steps| steps * ZONE_STEP).collect(),
        };
        let origins = offsets.into_iter().map(|offset| i128::from(start_ns) + offset);
        let overlapping = Vec::from_iter(
            origins.filter(|&origin| origin < last && first < origin + i128::from(duration_ns)),
        );
        match overlapping[..] {
            [origin] => Ok(origin),
            [] => bail!(
                "its dates do not overlap the trace; give the log that was written during that run, or place it with --lead"
            ),
            _ => bail!(
                "it overlaps the trace in several time zones; give the device's with --utc-offset, such as +02:00"
            ),
        }
    }
}

/// Such as `UTC+05:30`.
pub fn zone_name(offset_ns: i128) -> String {
    let (sign, minutes) = (if offset_ns < 0 { '-' } else { '+' }, offset_ns.abs() / SECOND / 60);
    format!("UTC{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}
