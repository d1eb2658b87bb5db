//! Follows the visits round the circle, skipping strays, and cuts the route into passes.

use std::ops::Range;

use super::{Pass, Seam, Touch, visits::Visits};

/// Costs are in laps. Following a stray takes a whole extra lap, so two in a row are skipped, while
/// a pass of four visits is followed.
const SKIP_COST: f32 = 0.36;
/// Once the usual number of visits to a pass is known, a row of up to this share of them is skipped.
const STRAY_ROW_SHARE: f32 = 0.2;
const SKIP_COSTS: (f32, f32) = (0.15, 0.55);
/// How much more it costs to go back than to go forward.
const BACKWARD_COST: f32 = 3.0;
const MAX_SKIPPED: usize = 8;
/// A route through random visits costs 0.23 for each. This limit needs seven visits to a pass, or
/// more if some are strays.
const MAX_COST_PER_VISIT: f32 = 0.15;
/// What a single lap must have.
const LOOSE_FOLLOWED_SHARE: f64 = 0.6;
const LOOSE_VISITS: usize = 4;
/// By how much the followed shares of two timers' visits may differ.
const TIMER_TOLERANCE: f64 = 0.08;
/// A lap at the edge of a run of passes counts if it covers this much of the circle.
const MIN_COVERED: f64 = 0.5;
const MIN_LAPS_TO_COMPARE: usize = 12;
/// This much of a lap may fall on the wrong side of a pause.
const STRAY_ARC: f64 = 0.2;
/// The first or last visit of a run is trusted if this many next to it were followed.
const TRUSTED_STREAK: usize = 5;

/// A visit that the route follows.
#[derive(Clone, Copy)]
struct Stop {
    turn: usize,
    /// The laps travelled so far.
    distance: f64,
    /// What it cost to come here from the stop before.
    cost: f32,
}

pub struct Route<'a> {
    visits: &'a Visits,
    angles: Vec<f32>,
    stops: Vec<Stop>,
    cost: f32,
    seam: Seam,
}

impl<'a> Route<'a> {
    /// The cheapest route through visits that have these angles.
    pub fn follow(visits: &'a Visits, angles: Vec<f32>, seam: Seam) -> Self {
        Self::with_skip_cost(visits, angles, seam, SKIP_COST)
    }

    fn with_skip_cost(visits: &'a Visits, angles: Vec<f32>, seam: Seam, skip_cost: f32) -> Self {
        // For each visit: the cost of the cheapest route that ends there, and its stop before.
        let mut best: Vec<(f32, Option<usize>)> = Vec::with_capacity(angles.len());
        for (turn, &angle) in angles.iter().enumerate() {
            let mut cheapest = (turn as f32 * skip_cost, None);
            for before in turn.saturating_sub(MAX_SKIPPED + 1)..turn {
                let arc = arc_between(angles[before], angle);
                let travel = arc.max(-arc * BACKWARD_COST);
                let cost = best[before].0 + travel + (turn - before - 1) as f32 * skip_cost;
                if cost < cheapest.0 {
                    cheapest = (cost, Some(before));
                }
            }
            best.push(cheapest);
        }
        let total = |turn: usize| best[turn].0 + (best.len() - 1 - turn) as f32 * skip_cost;
        let last = (0..best.len()).min_by(|&one, &other| total(one).total_cmp(&total(other)));
        let turns = Vec::from_iter(std::iter::successors(last, |&turn| best[turn].1));
        let mut distance = 0.0;
        let stops = turns.into_iter().rev().map(|turn| {
            let (so_far, before) = best[turn];
            let arc =
                before.map_or(angles[turn], |before| arc_between(angles[before], angles[turn]));
            distance += f64::from(arc);
            Stop { turn, distance, cost: before.map_or(0.0, |before| so_far - best[before].0) }
        });
        Self { visits, stops: stops.collect(), cost: last.map_or(0.0, total), angles, seam }
    }

    pub fn or_cheaper(self, other: Self) -> Self {
        if other.cost < self.cost { other } else { self }
    }

    pub fn followed_share(&self) -> f64 {
        self.stops.len() as f64 / self.visits.list.len() as f64
    }

    /// `None` if the laps are too thinly sampled, or too ragged, to be trusted.
    pub fn passes(self) -> Option<Vec<Pass>> {
        let laps = self.whole_laps();
        let usual_visits = median(laps.iter().map(|lap| lap.len() as f32))?;
        let usual_laps = laps.iter().copied().filter(|lap| lap.len() as f32 <= 2.0 * usual_visits);
        let costs = laps
            .iter()
            .map(|lap| lap.iter().map(|stop| stop.cost).sum::<f32>() / visits_during(lap) as f32);
        // A model of few parts cannot have many visits to a pass, so it must have nearly all.
        let limit = MAX_COST_PER_VISIT.max(1.1 / self.visits.parts as f32);
        if median(costs)? > limit || !self.timers_agree(usual_laps) {
            return None;
        }
        let skip_cost = (1.0 / (STRAY_ROW_SHARE * usual_visits)).clamp(SKIP_COSTS.0, SKIP_COSTS.1);
        let route = Self::with_skip_cost(self.visits, self.angles, self.seam, skip_cost);
        Some(route.timed(&route.whole_laps()))
    }

    /// Leaves out the scraps before and after each unbroken run of passes.
    fn whole_laps(&self) -> Vec<&[Stop]> {
        let laps = self.laps();
        let is_familiar = self.familiar_parts(&laps);
        let is_whole = |lap: &&[Stop]| {
            let familiar =
                lap.iter().filter(|stop| is_familiar[self.visits.list[stop.turn].part]).count();
            lap.len() >= LOOSE_VISITS.min(self.visits.parts)
                && followed_share(lap) >= LOOSE_FOLLOWED_SHARE
                && lap[lap.len() - 1].distance - lap[0].distance >= MIN_COVERED
                && 2 * familiar > lap.len()
        };
        let runs = laps.chunk_by(|one, next| self.is_unbroken(one[one.len() - 1], next[0]));
        let trimmed = runs.filter_map(|run| {
            Some(&run[run.iter().position(is_whole)?..=run.iter().rposition(is_whole)?])
        });
        trimmed.flatten().copied().collect()
    }

    /// For each part, whether the middle of the run uses it. A program's start and end go through
    /// other parts of its heap, such as a vocabulary, and that can look like a few passes.
    fn familiar_parts(&self, laps: &[&[Stop]]) -> Vec<bool> {
        let is_of_layers = self.seam == Seam::Lowest;
        let mut is_familiar =
            vec![is_of_layers || laps.len() < MIN_LAPS_TO_COMPARE; self.visits.parts];
        for stop in laps[laps.len() / 4..laps.len() - laps.len() / 4].iter().copied().flatten() {
            is_familiar[self.visits.list[stop.turn].part] = true;
        }
        is_familiar
    }

    fn laps(&self) -> Vec<&[Stop]> {
        let seam = self.seam_distance();
        let (mut laps, mut start, mut current) = (Vec::new(), 0, f64::MIN);
        for (index, stop) in self.stops.iter().enumerate() {
            let lap = (stop.distance - seam).floor();
            if lap > current {
                laps.push(&self.stops[start..index]);
                (start, current) = (index, lap);
            }
        }
        laps.push(&self.stops[start..]);
        laps.into_iter().filter(|lap| !lap.is_empty()).map(|lap| self.without_strays(lap)).collect()
    }

    fn seam_distance(&self) -> f64 {
        let mut streaks =
            self.stops.windows(TRUSTED_STREAK).filter(|streak| followed_share(streak) == 1.0);
        let half_step = |streak: &[Stop]| {
            (streak[TRUSTED_STREAK - 1].distance - streak[0].distance).max(0.0)
                / (2 * TRUSTED_STREAK) as f64
        };
        let seam = match self.seam {
            Seam::Lowest => None,
            Seam::FirstTouch => streaks.next().map(|streak| streak[0].distance - half_step(streak)),
            Seam::LastTouch => streaks
                .next_back()
                .map(|streak| streak[TRUSTED_STREAK - 1].distance + half_step(streak)),
        };
        seam.unwrap_or(0.0)
    }

    /// Drops a short end of the lap that a pause parts from the rest.
    fn without_strays<'b>(&self, lap: &'b [Stop]) -> &'b [Stop] {
        let (first, last) = (lap[0].distance, lap[lap.len() - 1].distance);
        let mut breaks = (1..lap.len()).filter(|&next| !self.is_unbroken(lap[next - 1], lap[next]));
        let start =
            breaks.clone().rfind(|&next| lap[next - 1].distance - first < STRAY_ARC).unwrap_or(0);
        let end = breaks.find(|&next| next > start && last - lap[next].distance < STRAY_ARC);
        &lap[start..end.unwrap_or(lap.len())]
    }

    fn is_unbroken(&self, one: Stop, next: Stop) -> bool {
        self.visits.list[one.turn + 1..=next.turn].iter().all(|visit| !visit.touch.is_after_pause)
    }

    /// A timer that is slower than a pass can seem to show a slow one, as a stroboscope does. The
    /// other timers' samples then fall anywhere.
    fn timers_agree<'b>(&self, laps: impl Iterator<Item = &'b [Stop]>) -> bool {
        let mut by_timer = std::collections::BTreeMap::<u8, (usize, usize)>::new();
        for lap in laps {
            for visit in &self.visits.list[lap[0].turn..=lap[lap.len() - 1].turn] {
                by_timer.entry(visit.touch.timer).or_default().1 += 1;
            }
            lap.iter().for_each(|&stop| by_timer.entry(self.touch(stop).timer).or_default().0 += 1);
        }
        let shares =
            by_timer.values().map(|&(followed, all)| (followed as f64 / all as f64, all as f64));
        let Some((usual_share, _)) = shares.clone().max_by(|one, other| one.1.total_cmp(&other.1))
        else {
            return false;
        };
        // The second term allows for chance.
        shares
            .into_iter()
            .all(|(share, visits)| usual_share - share < TIMER_TOLERANCE + visits.sqrt().recip())
    }

    /// A pass begins before its first sample and ends after its last, by half the usual gap.
    fn timed(&self, laps: &[&[Stop]]) -> Vec<Pass> {
        let mut passes: Vec<Pass> = Vec::new();
        for lap in laps {
            let samples =
                lap.iter().map(|&stop| self.touch(stop).samples).fold(0, u32::saturating_add);
            let seen = self.time_of(lap);
            let margin_ns = (seen.end - seen.start) / u64::from(samples.max(1));
            let mut time =
                seen.start.saturating_sub(margin_ns / 2)..seen.end.saturating_add(margin_ns / 2);
            if let Some(last) = passes
                .last_mut()
                .filter(|last| time.start < last.time.end.saturating_add(2 * margin_ns))
            {
                time.start = time.start.midpoint(last.time.end).max(last.time.start);
                (last.time.end, time.end) = (time.start, time.end.max(time.start));
            }
            let middle = self.time_of(&lap[lap.len() / 4..lap.len() - lap.len() / 4]);
            passes.push(Pass { time, middle, samples });
        }
        passes
    }

    fn time_of(&self, stops: &[Stop]) -> Range<u64> {
        let start_ns = self.touch(stops[0]).time.start;
        start_ns..stops.iter().map(|&stop| self.touch(stop).time.end).fold(start_ns, u64::max)
    }

    fn touch(&self, stop: Stop) -> &Touch {
        &self.visits.list[stop.turn].touch
    }
}

/// The cheaper way from one angle to another. It is negative if that is backward.
fn arc_between(from: f32, to: f32) -> f32 {
    let forward = if to < from { to - from + 1.0 } else { to - from };
    if (1.0 - forward) * BACKWARD_COST < forward { forward - 1.0 } else { forward }
}

fn followed_share(stops: &[Stop]) -> f64 {
    stops.len() as f64 / visits_during(stops) as f64
}

/// From the first of these stops to the last, with those that were skipped.
fn visits_during(stops: &[Stop]) -> usize {
    stops[stops.len() - 1].turn - stops[0].turn + 1
}

fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}
