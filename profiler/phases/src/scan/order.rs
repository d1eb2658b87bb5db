//! Proposes the order in which a pass uses the parts, as an angle from 0 to 1 for each visit.

use std::f32::consts::TAU;

use super::visits::Visits;

/// The guesses at how many visits make a pass. Each copes with passes of half to twice its length.
const VISITS_PER_PASS: [usize; 6] = [8, 16, 32, 64, 128, 256];
const ROUNDS: usize = 16;
/// A visit's angle is predicted from the visits within about this share of a pass.
const REACH: f32 = 0.2;

/// A point of the plane. Its direction is an angle, and its length the confidence in that.
#[derive(Clone, Copy, Default)]
struct Arrow(f32, f32);

impl Arrow {
    fn at(angle: f32, length: f32) -> Self {
        let (sine, cosine) = (TAU * angle).sin_cos();
        Self(length * cosine, length * sine)
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }

    fn scaled(self, factor: f32) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }

    fn turned(self, by: Self) -> Self {
        Self(self.0 * by.0 - self.1 * by.1, self.0 * by.1 + self.1 * by.0)
    }

    fn unit(self) -> Self {
        self.scaled(1.0 / (self.0 * self.0 + self.1 * self.1).sqrt().max(f32::MIN_POSITIVE))
    }
}

pub fn ascending(visits: &Visits) -> Vec<f32> {
    spread_evenly(Vec::from_iter(visits.list.iter().map(|visit| visit.part as f32)))
}

/// One proposal for each plausible length of a pass. An allocator scatters copied weights, so their
/// addresses need not follow their use.
pub fn learnt(visits: &Visits) -> impl Iterator<Item = Vec<f32>> {
    let fits = |length: &usize| 2 * length <= visits.list.len() && *length <= 2 * visits.parts;
    VISITS_PER_PASS.into_iter().filter(fits).map(|length| learn(visits, length as f32))
}

/// Alternates two steps: a visit's angle follows from its neighbours in time, and a part's angle is
/// the mean of its visits'.
fn learn(visits: &Visits, visits_per_pass: f32) -> Vec<f32> {
    let fading = (-1.0 / (REACH * visits_per_pass)).exp();
    let [ahead, back] = [1.0, -1.0].map(|way| Arrow::at(way / visits_per_pass, fading));
    let mut counts = vec![0.0; visits.parts];
    visits.list.iter().for_each(|visit| counts[visit.part] += 1.0);
    let start = |turn: usize| Arrow::at(turn as f32 / visits_per_pass, 1.0);
    let mut predicted = Vec::from_iter((0..visits.list.len()).map(start));
    let mut sums = sum_by_part(visits, &predicted);
    for _ in 0..ROUNDS {
        // Without this, every part would drift to one and the same angle.
        let all = sums.iter().fold(Arrow::default(), |all, &sum| all.plus(sum));
        let centre = all.scaled(-1.0 / visits.list.len() as f32);
        let of_part =
            |part: usize| sums[part].scaled(1.0 / f32::max(counts[part], 1.0)).plus(centre);
        let own = Vec::from_iter(visits.list.iter().map(|visit| of_part(visit.part)));
        let (mut earlier, mut later) = (Arrow::default(), Arrow::default());
        for (prediction, &arrow) in predicted.iter_mut().zip(&own) {
            *prediction = earlier;
            earlier = earlier.plus(arrow).turned(ahead);
        }
        for (prediction, &arrow) in predicted.iter_mut().zip(&own).rev() {
            *prediction = prediction.plus(later).unit();
            later = later.plus(arrow).turned(back);
        }
        sums = sum_by_part(visits, &predicted);
    }
    // A visit has no say in its own angle, or any sequence would seem to be in order.
    let angles = visits.list.iter().zip(predicted).map(|(visit, own)| {
        let Arrow(x, y) = sums[visit.part].plus(own.scaled(-1.0));
        y.atan2(x)
    });
    spread_evenly(angles.collect())
}

fn sum_by_part(visits: &Visits, arrows: &[Arrow]) -> Vec<Arrow> {
    let mut sums = vec![Arrow::default(); visits.parts];
    for (visit, &arrow) in visits.list.iter().zip(arrows) {
        sums[visit.part] = sums[visit.part].plus(arrow);
    }
    sums
}

/// Replaces each key by the share of the keys below it. Otherwise a proposal could look cheap only
/// because it crowds the visits into a narrow arc.
fn spread_evenly(keys: Vec<f32>) -> Vec<f32> {
    let mut ranked = Vec::from_iter(keys.iter().copied().zip(0usize..));
    ranked.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
    let (mut angles, mut below) = (keys, 0);
    for equal in ranked.chunk_by(|one, next| one.0 == next.0) {
        let angle = (below as f32 + equal.len() as f32 / 2.0) / ranked.len() as f32;
        equal.iter().for_each(|&(_, turn)| angles[turn] = angle);
        below += equal.len();
    }
    angles
}
