//! Tests the follower against a simulated engine, page cache and clock.

use std::collections::BTreeSet;

use super::*;

const AHEAD_CHUNKS: usize = 3;
const WINDOW: usize = AHEAD_CHUNKS + BEHIND_CHUNKS;

struct Machine {
    now: Instant,
    engine_cpu_time: Duration,
    mapped: BTreeSet<usize>,
    cached: BTreeSet<usize>,
    fetched: Vec<usize>,
    released: Vec<usize>,
    /// While this is `Some`, releases gather in it and do not finish.
    delayed: Option<Vec<usize>>,
}

impl Machine {
    fn finish_releases(&mut self) {
        self.delayed.take().into_iter().flatten().for_each(|chunk| self.release(chunk));
    }
}

impl Paging for Machine {
    fn now(&self) -> Instant {
        self.now
    }

    fn engine_cpu_time(&self) -> Duration {
        self.engine_cpu_time
    }

    fn has_mapped(&self, chunk: usize) -> bool {
        self.mapped.contains(&chunk)
    }

    fn fetch(&mut self, chunk: usize) {
        self.cached.insert(chunk);
        self.fetched.push(chunk);
    }

    fn release(&mut self, chunk: usize) {
        if let Some(delayed) = &mut self.delayed {
            return delayed.push(chunk);
        }
        self.mapped.remove(&chunk);
        self.cached.remove(&chunk);
        self.released.push(chunk);
    }

    fn is_leaving(&self, chunk: usize) -> bool {
        self.delayed.as_ref().is_some_and(|delayed| delayed.contains(&chunk))
    }
}

struct Simulation<'a> {
    follower: Follower<'a>,
    machine: Machine,
    locked: usize,
}

impl<'a> Simulation<'a> {
    /// Also calls the follower once.
    fn new(scan: &'a [usize], locked: usize) -> Self {
        let (now, (mapped, cached, fetched, released)) = (Instant::now(), Default::default());
        let (engine_cpu_time, delayed) = (Duration::ZERO, None);
        let machine = Machine { now, engine_cpu_time, mapped, cached, fetched, released, delayed };
        let mut simulation = Self { follower: Follower::new(scan, now), machine, locked };
        simulation.follow_after(Duration::ZERO);
        simulation
    }

    fn follow_after(&mut self, time: Duration) -> Duration {
        self.machine.now += time;
        self.follower.follow(&mut self.machine, self.locked)
    }

    /// Touches the chunks, calling the follower after each. Returns those that were not cached.
    fn scan(&mut self, chunks: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut missed = Vec::new();
        for chunk in chunks {
            self.machine.mapped.insert(chunk);
            self.machine.engine_cpu_time += ACTIVE_PAUSE;
            if chunk >= self.locked && self.machine.cached.insert(chunk) {
                missed.push(chunk);
            }
            self.follow_after(ACTIVE_PAUSE);
        }
        missed
    }
}

fn in_order(count: usize) -> Vec<usize> {
    (0..count).collect()
}

#[test]
fn a_cyclic_scan_never_waits_and_keeps_only_a_window_cached() {
    // Locked and streamed chunks alternate, as a plan has them.
    let scan = Vec::from_iter((0..20).flat_map(|index| [index, 39 - index]));
    let mut simulation = Simulation::new(&scan, 20);
    for &chunk in scan.iter().cycle().take(3 * scan.len()) {
        assert_eq!(simulation.scan([chunk]), [0; 0]);
        assert!(simulation.machine.cached.len() <= WINDOW);
    }
    let Machine { fetched, released, .. } = simulation.machine;
    let streamed = || (20..40).rev().cycle();
    assert_eq!(fetched, Vec::from_iter(streamed().take(60 + AHEAD_CHUNKS)));
    assert_eq!(released, Vec::from_iter(streamed().take(60 - BEHIND_CHUNKS)));
}

#[test]
fn chunks_that_fit_in_the_window_are_left_to_the_kernel() {
    let scan = in_order(10 + WINDOW);
    let mut simulation = Simulation::new(&scan, 10);
    simulation.scan(scan.repeat(2));
    assert!(simulation.machine.fetched.is_empty() && simulation.machine.released.is_empty());
    assert_eq!(simulation.follow_after(Duration::ZERO), IDLE_PAUSE);
}

#[test]
fn a_chunk_that_is_used_a_little_late_is_still_cached() {
    let scan = in_order(30);
    let mut simulation = Simulation::new(&scan, 0);
    assert_eq!(simulation.scan([0, 2, 1, 3, 5, 6, 4, 7, 8, 9]), [0; 0]);
    assert_eq!(simulation.machine.released, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn an_engine_that_jumps_is_found_by_its_longest_stretch() {
    let scan = in_order(60);
    let mut simulation = Simulation::new(&scan, 0);
    assert_eq!(simulation.scan([20, 40, 41, 42, 55]), [20, 40, 41, 42, 55]);
    assert_eq!(simulation.machine.fetched, [0, 1, 2], "the search waits for LOST_AFTER");
    simulation.follow_after(LOST_AFTER);
    assert_eq!(simulation.machine.released[..2], [20, 55]);
    assert_eq!(simulation.scan((43..60).chain(0..10)), [0; 0]);
    assert_eq!(simulation.machine.cached, BTreeSet::from_iter(6..13));
}

#[test]
fn chunks_whose_release_is_late_are_not_taken_for_a_jump_back() {
    let scan = in_order(30);
    let mut simulation = Simulation::new(&scan, 0);
    simulation.machine.delayed = Some(Vec::new());
    simulation.scan(0..6);
    simulation.follow_after(2 * LOST_AFTER);
    simulation.machine.finish_releases();
    assert_eq!(simulation.machine.released, in_order(6 - BEHIND_CHUNKS));
    assert_eq!(simulation.scan(6..20), [0; 0]);
    assert_eq!(simulation.machine.fetched, in_order(20 + AHEAD_CHUNKS));
}

#[test]
fn fetching_waits_for_releases_that_lag_by_a_whole_window() {
    let scan = in_order(30);
    let mut simulation = Simulation::new(&scan, 0);
    simulation.machine.delayed = Some(Vec::new());
    simulation.scan(0..15);
    assert_eq!(simulation.machine.fetched, in_order(WINDOW + AHEAD_CHUNKS));
    simulation.machine.finish_releases();
    simulation.follow_after(ACTIVE_PAUSE);
    assert_eq!(simulation.scan(15..30), [0; 0]);
}

#[test]
fn the_window_keeps_its_place_when_more_or_less_is_locked() {
    let scan = Vec::from_iter((0..40).rev());
    let mut simulation = Simulation::new(&scan, 10);
    assert_eq!(simulation.scan((20..40).rev()), [0; 0]);
    simulation.locked = 4;
    assert_eq!(simulation.scan((8..20).rev()), [0; 0]);
    // Chunks 8 to 11 are behind the engine, and now become locked.
    simulation.locked = 12;
    simulation.machine.released.clear();
    assert_eq!(simulation.scan((0..8).rev().chain(scan.clone())), [0; 0]);
    assert!(simulation.machine.released.iter().all(|&chunk| chunk >= 12));
}

#[test]
fn an_idle_engine_is_polled_less_often() {
    let scan = in_order(30);
    let mut simulation = Simulation::new(&scan, 0);
    simulation.scan(0..10);
    assert_eq!(simulation.follow_after(IDLE_AFTER / 2), ACTIVE_PAUSE);
    assert_eq!(simulation.follow_after(IDLE_AFTER), IDLE_PAUSE);
    assert_eq!(simulation.scan([10]), [0; 0]);
    assert_eq!(simulation.follow_after(Duration::ZERO), ACTIVE_PAUSE);
}

#[test]
fn an_engine_that_has_hardly_computed_is_not_searched_for() {
    let scan = in_order(4000);
    let mut simulation = Simulation::new(&scan, 0);
    simulation.scan([2000, 3000, 3001]);
    simulation.follow_after(100 * LOST_AFTER);
    assert!(simulation.machine.released.is_empty());
    simulation.machine.engine_cpu_time += Duration::from_millis(80);
    simulation.follow_after(Duration::ZERO);
    assert_eq!(simulation.machine.released[0], 2000);
}
