//! Simulated engines, sampled by three timers as a capture does.

use super::*;

const MS: u64 = 1_000_000;
const PERIODS_NS: [u64; 3] = [2_040_000, 9_708_000, 15_708_000];

struct Random(u64);

impl Random {
    /// From 0 to 1.
    fn next(&mut self) -> f64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }
}

struct Engine {
    /// The position of each tensor, in order of use.
    positions: Vec<u64>,
    /// The share of the samples that point anywhere.
    stray_share: f64,
    threads: usize,
}

impl Engine {
    fn in_order(tensors: u64) -> Self {
        Self { positions: (0..tensors).collect(), stray_share: 0.0, threads: 1 }
    }

    /// Runs of eight tensors lie together, anywhere.
    fn scattered(seed: u64) -> Self {
        let mut random = Random(seed);
        let starts = Vec::from_iter((0..25).map(|_| (random.next() * 1e9) as u64));
        let positions = starts.iter().flat_map(|&start| start..start + 8).collect();
        Self { positions, stray_share: 0.1, threads: 2 }
    }

    /// `passes` holds each one's pause before it, and its duration.
    fn run(&self, seed: u64, passes: &[(u64, u64)], starts_at_lowest: bool) -> Passes {
        let (mut random, mut now_ns, mut touches) = (Random(seed), 0, Vec::new());
        let timers = (0..self.threads).flat_map(|_| (0..).zip(PERIODS_NS));
        let mut timers =
            Vec::from_iter(timers.map(|(id, ns)| (id, ns, (random.next() * ns as f64) as u64)));
        for &(pause_ns, duration_ns) in passes {
            now_ns += pause_ns;
            for (timer, period_ns, left_ns) in &mut timers {
                while *left_ns < duration_ns {
                    let is_stray = random.next() < self.stray_share;
                    let share =
                        if is_stray { random.next() } else { *left_ns as f64 / duration_ns as f64 };
                    let position = self.positions[(share * self.positions.len() as f64) as usize];
                    touches.push((now_ns + *left_ns, *timer, position));
                    *left_ns += *period_ns;
                }
                *left_ns -= duration_ns;
            }
            now_ns += duration_ns;
        }
        touches.sort_unstable();
        let mut scan = Scan::new(starts_at_lowest);
        touches
            .into_iter()
            .for_each(|(time_ns, timer, position)| scan.add(time_ns, timer, Some(position)));
        scan.finish()
    }
}

/// Passes that last from `least_ms` to `most_ms`.
fn varying(seed: u64, count: usize, least_ms: f64, most_ms: f64) -> Vec<(u64, u64)> {
    let mut random = Random(seed);
    Vec::from_iter(
        (0..count).map(|_| (0, ((least_ms + random.next() * (most_ms - least_ms)) * 1e6) as u64)),
    )
}

#[test]
fn a_long_first_pass_and_short_ones_are_counted_and_timed() {
    let passes = [vec![(0, 900 * MS)], varying(1, 40, 20.0, 20.0)].concat();
    for tensors in [4, 30, 300] {
        let found = Engine::in_order(tensors).run(1, &passes, true).counted;
        assert_eq!(found.len(), 41, "{tensors} tensors");
        assert!(found[0].time.end.abs_diff(900 * MS) < 3 * MS, "{:?}", found[0]);
        assert!(found[0].samples > 20 * found[1].samples);
    }
}

#[test]
fn the_order_of_scattered_copies_is_learnt_despite_strays_and_varying_passes() {
    for seed in 0..20 {
        let found = Engine::scattered(seed).run(seed, &varying(seed, 100, 15.0, 60.0), false);
        assert!(found.counted.len().abs_diff(100) <= 1, "{seed}: {}", found.counted.len());
    }
}

#[test]
fn a_count_is_right_or_not_given_however_short_and_regular_the_passes_are() {
    for turn in 0..300u64 {
        let pass_ms = 0.2 * 1.016f64.powi(turn as i32);
        let count = (1500.0 / pass_ms) as usize;
        for (spread, threads) in [(1.0, 1), (1.0, 2), (1.3, 1), (1.3, 4)] {
            let engine = Engine { threads, ..Engine::in_order(32) };
            let found = engine.run(turn, &varying(turn, count, pass_ms, pass_ms * spread), true);
            let is_right = found.counted.len().abs_diff(count) <= count / 50;
            let is_refused =
                found.counted.is_empty() && !found.uncounted.is_empty() && pass_ms < 13.0;
            assert!(
                is_right || is_refused,
                "{pass_ms} ms × {spread}, {threads}: {} of {count}",
                found.counted.len()
            );
        }
    }
}

#[test]
fn random_use_has_no_passes() {
    for seed in 0..50 {
        let engine = Engine { stray_share: 1.0, ..Engine::scattered(seed) };
        let found = engine.run(seed, &[(0, (100 + 40 * seed) * MS)], false);
        assert!(found.counted.len() < MIN_PASSES, "{seed}: {}", found.counted.len());
    }
}

#[test]
fn no_pass_spans_a_pause() {
    let request = [vec![(2000 * MS, 200 * MS)], varying(1, 20, 25.0, 30.0)].concat();
    let found = Engine::scattered(3).run(3, &request.repeat(3), false).counted;
    assert_eq!(found.len(), 63);
    assert!(found.iter().all(|pass| pass.time.end - pass.time.start < 250 * MS));
}

#[test]
fn no_pass_is_lost_between_windows() {
    let passes = varying(1, 6000, 20.0, 30.0);
    assert_eq!(Engine::in_order(64).run(1, &passes, true).counted.len(), 6000);
    let scattered = Engine::scattered(1).run(1, &passes, false).counted.len();
    assert!(scattered.abs_diff(6000) <= 6, "{scattered}");
}
