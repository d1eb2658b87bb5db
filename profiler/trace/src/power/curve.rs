//! Power against time, with gaps where it is not known.

use std::ops::Range;

use super::{Quantity, Rail};

/// A gap of failed or negative readings is interpolated over for up to this many intervals.
const BRIDGED_INTERVALS: u64 = 5;
/// A gap in which no read failed, because the sampler ran late, may be this long.
const LATE_NS: u64 = 1_000_000_000;
/// A higher power is discarded: it comes from a counter that was reset and seems to have wrapped.
const IMPOSSIBLE_WATTS: f64 = 10_000.0;
/// The share of an interval that readings must cover for its energy to be reported.
const COVERED: f64 = 0.99;

/// An interval over which power changes linearly from `watts[0]` to `watts[1]`.
#[derive(Clone, Debug)]
pub struct Segment {
    pub time: Range<u64>,
    pub watts: [f64; 2],
}

/// Segments, sorted by time and not overlapping.
#[derive(Clone, Debug, Default)]
pub struct Curve(pub Vec<Segment>);

#[derive(Clone, Copy)]
pub struct Spent {
    pub joules: f64,
    pub peak_watts: f64,
}

impl Segment {
    /// By the trapezoid rule.
    pub fn joules(&self) -> f64 {
        self.watts[0].midpoint(self.watts[1]) * (self.time.end - self.time.start) as f64 / 1e9
    }

    fn watts_at(&self, time_ns: u64) -> f64 {
        let share = (time_ns - self.time.start) as f64 / (self.time.end - self.time.start) as f64;
        self.watts[0] + (self.watts[1] - self.watts[0]) * share
    }

    fn clipped(&self, time: &Range<u64>) -> Self {
        let time = self.time.start.max(time.start)..self.time.end.min(time.end);
        Self { watts: [self.watts_at(time.start), self.watts_at(time.end)], time }
    }
}

impl Curve {
    /// `readings` are in order of time; `None` is a read that failed.
    pub(super) fn of_rail(rail: &Rail, readings: &[(u64, Option<f64>)]) -> Self {
        let bridged_ns = rail.interval_ns.saturating_mul(BRIDGED_INTERVALS);
        let mut segments = Vec::new();
        let (mut last, mut has_failed) = (None::<(u64, f64)>, false);
        for (time_ns, value) in without_negatives(readings, bridged_ns) {
            let Some(value) = value else {
                has_failed = true;
                continue;
            };
            // A counter's gain between two readings with one timestamp goes to the next segment.
            if rail.quantity != Quantity::Watts && last.is_some_and(|(at, _)| at == time_ns) {
                continue;
            }
            let longest_ns =
                if std::mem::take(&mut has_failed) { bridged_ns } else { bridged_ns.max(LATE_NS) };
            let Some((since_ns, before)) = last.replace((time_ns, value)) else { continue };
            let watts = match rail.quantity {
                Quantity::Watts => Some([before, value]),
                Quantity::Joules { wraps_at } => {
                    let wrapped = if value < before { wraps_at } else { Some(0.0) };
                    wrapped.map(|more| {
                        [(value + more - before) * 1e9 / (time_ns - since_ns) as f64; 2]
                    })
                }
            };
            let watts = watts
                .filter(|watts| watts.iter().all(|watts| (0.0..IMPOSSIBLE_WATTS).contains(watts)));
            if let Some(watts) = watts.filter(|_| (1..=longest_ns).contains(&(time_ns - since_ns)))
            {
                segments.push(Segment { time: since_ns..time_ns, watts });
            }
        }
        Self(segments).extended_at_ends(rail.interval_ns)
    }

    /// Extends the first and last readings outwards by one interval.
    fn extended_at_ends(mut self, interval_ns: u64) -> Self {
        let Some((first, last)) = self.0.first().cloned().zip(self.0.last().cloned()) else {
            return self;
        };
        let before = first.time.start.saturating_sub(interval_ns)..first.time.start;
        self.0.insert(0, Segment { time: before, watts: [first.watts[0]; 2] });
        self.0.push(Segment {
            time: last.time.end..last.time.end.saturating_add(interval_ns),
            watts: [last.watts[1]; 2],
        });
        self.0.retain(|segment| !segment.time.is_empty());
        self
    }

    /// The sum of two curves, over the times that both cover.
    pub(super) fn plus(&self, other: &Self) -> Self {
        let sums = self.0.iter().flat_map(|mine| {
            other.during(&mine.time).map(move |theirs| {
                let own = mine.clipped(&theirs.time).watts;
                Segment { watts: [own[0] + theirs.watts[0], own[1] + theirs.watts[1]], ..theirs }
            })
        });
        Self(sums.collect())
    }

    /// The energy and peak power during `times`. `None` if readings cover too little of them.
    pub fn spent(&self, times: &[Range<u64>]) -> Option<Spent> {
        let (mut spent, mut known_ns) = (Spent { joules: 0.0, peak_watts: 0.0 }, 0.0);
        for segment in times.iter().flat_map(|time| self.during(time)) {
            known_ns += (segment.time.end - segment.time.start) as f64;
            spent.joules += segment.joules();
            spent.peak_watts = spent.peak_watts.max(segment.watts[0]).max(segment.watts[1]);
        }
        let whole_ns: f64 =
            times.iter().map(|time| time.end.saturating_sub(time.start) as f64).sum();
        (known_ns > 0.0 && known_ns >= COVERED * whole_ns).then_some(spent)
    }

    pub fn mean_watts(&self, time: Range<u64>) -> Option<f64> {
        Some(self.spent(std::slice::from_ref(&time))?.joules * 1e9 / (time.end - time.start) as f64)
    }

    fn during<'a>(&'a self, time: &'a Range<u64>) -> impl Iterator<Item = Segment> + 'a {
        let first = self.0.partition_point(|segment| segment.time.end <= time.start);
        let overlapping = self.0[first..]
            .iter()
            .take_while(|segment| segment.time.start < time.end && !time.is_empty());
        overlapping.map(|segment| segment.clipped(time))
    }
}

/// A few negative readings are a glitch, and are left out. Many are an idle rail's noise around 0.
fn without_negatives(
    readings: &[(u64, Option<f64>)],
    bridged_ns: u64,
) -> impl Iterator<Item = (u64, Option<f64>)> {
    let is_negative = |(_, value): &(u64, Option<f64>)| value.is_some_and(|value| value < 0.0);
    readings.chunk_by(move |a, b| is_negative(a) == is_negative(b)).flat_map(move |stretch| {
        let is_glitch = is_negative(&stretch[0])
            && stretch[stretch.len() - 1].0 - stretch[0].0 < bridged_ns / 2;
        stretch
            .iter()
            .filter(move |_| !is_glitch)
            .map(|&(at, value)| (at, value.map(|value| value.max(0.0))))
    })
}
