//! Proposes the order in which a pass uses the parts, as an angle from 0 to 1 for each visit.

use std::f32::consts::TAU;

use super::visits::Visits;

/// The guesses at how many visits make a pass. Each copes with passes of half to twice its length.
const VISITS_PER_PASS: [usize; 6] = [8, 16, 32, 64, 128, 256];
const ROUNDS: usize = 16;
/// For the nearest position on each side, the next nearest, and so on.
const NEAREST_WEIGHTS: [f32; 3] = [0.3, 0.13, 0.07];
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

/// Proposals for each plausible length of a pass. An allocator scatters copied weights, so their
/// addresses need not follow their use.
pub fn learnt(visits: &Visits) -> impl Iterator<Item = Vec<f32>> {
    let fits = |length: &usize| 2 * length <= visits.list.len() && *length <= 2 * visits.parts;
    let mut by_position = Vec::from_iter(0..visits.list.len());
    // Visits to one position are shuffled, or each would have its neighbours in time beside it again.
    by_position.sort_by_key(|&turn| {
        (visits.list[turn].touch.position, (turn as u32).wrapping_mul(0x9e37_79b9))
    });
    VISITS_PER_PASS.into_iter().filter(fits).flat_map(move |length| {
        let start = |turn: usize| Arrow::at(turn as f32 / length as f32, 1.0);
        let mut by_time = Vec::from_iter((0..visits.list.len()).map(start));
        for _ in 0..ROUNDS {
            by_time = from_neighbours_in_time(&from_same_part(visits, &by_time), length as f32);
        }
        // A part may hold tensors that are used at different times, which the nearest positions tell
        // apart. They get no further rounds, in which they could fit any sequence.
        [from_same_part(visits, &by_time), from_nearest_positions(&by_position, &by_time)]
            .map(|arrows| spread_evenly(arrows.into_iter().map(|Arrow(x, y)| y.atan2(x)).collect()))
    })
}

/// Predicts each visit's angle from those before and after it.
fn from_neighbours_in_time(arrows: &[Arrow], visits_per_pass: f32) -> Vec<Arrow> {
    let fading = (-1.0 / (REACH * visits_per_pass)).exp();
    let [ahead, back] = [1.0, -1.0].map(|way| Arrow::at(way / visits_per_pass, fading));
    // Without this, every visit would drift to one and the same angle.
    let centre = arrows
        .iter()
        .copied()
        .fold(Arrow::default(), Arrow::plus)
        .scaled(-1.0 / arrows.len() as f32);
    let (mut earlier, mut later) = (Arrow::default(), Arrow::default());
    let mut predicted = Vec::with_capacity(arrows.len());
    for arrow in arrows {
        predicted.push(earlier);
        earlier = earlier.plus(arrow.plus(centre)).turned(ahead);
    }
    for (prediction, arrow) in predicted.iter_mut().zip(arrows).rev() {
        *prediction = prediction.plus(later).unit();
        later = later.plus(arrow.plus(centre)).turned(back);
    }
    predicted
}

/// Predicts each visit's angle from the other visits to its part. It has no say itself, or any
/// sequence would seem to be in order.
fn from_same_part(visits: &Visits, arrows: &[Arrow]) -> Vec<Arrow> {
    let mut sums = vec![(Arrow::default(), 0.0); visits.parts];
    for (visit, &arrow) in visits.list.iter().zip(arrows) {
        let (sum, count) = &mut sums[visit.part];
        (*sum, *count) = (sum.plus(arrow), *count + 1.0);
    }
    let others = visits.list.iter().zip(arrows).map(|(visit, own)| {
        let (sum, count) = sums[visit.part];
        sum.plus(own.scaled(-1.0)).scaled(1.0 / count)
    });
    others.collect()
}

fn from_nearest_positions(by_position: &[usize], arrows: &[Arrow]) -> Vec<Arrow> {
    let mut predicted = vec![Arrow::default(); arrows.len()];
    for (distance, weight) in (1..).zip(NEAREST_WEIGHTS) {
        for (&lower, &upper) in by_position.iter().zip(by_position.iter().skip(distance)) {
            predicted[lower] = predicted[lower].plus(arrows[upper].scaled(weight));
            predicted[upper] = predicted[upper].plus(arrows[lower].scaled(weight));
        }
    }
    predicted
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
