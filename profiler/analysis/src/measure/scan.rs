//! Groups a file's loads into runs, and names the pattern that they make.
//!
//! One fault makes the kernel load a whole window around it, in ascending order, even when access
//! is random. So contiguity alone proves nothing: a run has a direction only once it is longer
//! than a few windows, or has been driven by many faults.

use std::ops::Range;

use rangemap::RangeSet;

use super::{Direction, Pattern, Scans, layout::length, tally::Tally, trend::Trend};

/// How many runs may grow at once: one per thread, and some for tensors used out of file order.
const OPEN_RUNS: usize = 16;
/// The kernel's default readahead. A run's faults show where it is larger.
const MIN_WINDOW_BYTES: u64 = 128 << 10;
/// A longer request is not readahead: the program asked for all of it.
const MAX_WINDOW_BYTES: u64 = 8 << 20;
const LONG_RUN_WINDOWS: u64 = 4;
const LONG_RUN_FAULTS: u64 = 16;
/// Random windows merge into runs as they fill a file. So this many short pieces get no direction
/// if offset and time correlate less than `MIN_CORRELATION`, and the loads leap `MANY_LEAPS` times.
const MANY_PIECES: u64 = 4;
const MIN_CORRELATION: f64 = 0.5;
/// A leap is a jump across this share of the pieces' extent. A scan that wraps round leaps once.
const LEAP_SHARE: f64 = 0.25;
const MANY_LEAPS: usize = 4;
/// A run steps over holes, such as pages that stayed cached, of this many pages or a quarter of
/// its length.
const SMALL_HOLE_PAGES: u64 = 4;
const LARGE_HOLE_BYTES: u64 = 8 << 20;
/// The share of bytes that must agree on a direction.
const MAJORITY: f64 = 0.7;
/// The pattern is `resident` if less than this share of the bytes in use was loaded.
const RESIDENT_SHARE: f64 = 0.02;
const LOOP_PASSES: f64 = 1.5;

pub struct ScanRun {
    pub bytes: RangeSet<u64>,
    pub direction: Direction,
}

#[derive(Default)]
struct OpenRun {
    loaded: RangeSet<u64>,
    hull: Range<u64>,
    length: u64,
    appended: u64,
    prepended: u64,
    faults: u64,
    /// How many runs have joined up in this one.
    pieces: u64,
    trend: Trend,
    /// The most that one fault added.
    window_bytes: u64,
    /// The time of the first growth since the last fault, and the length before it.
    growing_since: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct RunFinder {
    /// The most recently grown comes last.
    open: Vec<OpenRun>,
    small_hole_bytes: u64,
    loaded: u64,
    last_end: Option<u64>,
    /// From one load to the next, shortest first.
    longest_jumps: [u64; MANY_LEAPS],
}

impl RunFinder {
    pub fn new(page_size: u64) -> Self {
        Self { small_hole_bytes: SMALL_HOLE_PAGES * page_size, ..Self::default() }
    }

    /// Returns the runs that this load brings to an end.
    pub fn load(&mut self, time_ns: u64, bytes: Range<u64>) -> Vec<ScanRun> {
        self.loaded += length(&bytes);
        let jump = self.last_end.replace(bytes.end).map_or(0, |end| end.abs_diff(bytes.start));
        if jump > self.longest_jumps[0] {
            self.longest_jumps[0] = jump;
            self.longest_jumps.sort_unstable();
        }
        // A run that meets its own bytes again has been overtaken by the next pass.
        let mut ended: Vec<_> = self.open.extract_if(.., |run| run.overlaps(&bytes)).collect();
        let mut run = self.take_neighbour(&bytes).unwrap_or_else(|| OpenRun::at(bytes.start));
        run.growing_since.get_or_insert((time_ns, run.length));
        run.grow(bytes.clone());
        run.trend.add(self.loaded, bytes.start, length(&bytes));
        if let Some(other) = self.take_neighbour(&bytes) {
            run.absorb(other);
        }
        self.open.push(run);
        if self.open.len() > OPEN_RUNS {
            ended.push(self.open.remove(0));
        }
        ended.into_iter().map(|run| run.close(OpenRun::is_long)).collect()
    }

    pub fn blocking_fault(&mut self, start_ns: u64, offset: u64) {
        if let Some(run) = self.open.iter_mut().rfind(|run| run.hull.contains(&offset)) {
            run.faults += 1;
            if let Some((since_ns, length)) = run.growing_since.take()
                && since_ns >= start_ns
            {
                run.window_bytes = run.window_bytes.max(run.length - length);
            }
        }
    }

    /// For a capture without faults: counts the last load, `bytes`, as one fault's request.
    pub fn request(&mut self, bytes: &Range<u64>) {
        if let Some(run) = self.open.last_mut()
            && (1..=MAX_WINDOW_BYTES).contains(&length(bytes))
        {
            run.faults += 1;
            run.window_bytes = run.window_bytes.max(length(bytes));
        }
    }

    pub fn finish(&mut self) -> Vec<ScanRun> {
        let is_scattered = self.is_scattered();
        let unused = Self { small_hole_bytes: self.small_hole_bytes, ..Self::default() };
        let Self { open, loaded, .. } = std::mem::replace(self, unused);
        let may_have_direction = |run: &OpenRun| {
            // A small file or a short phase has no room for a long run.
            let is_long = run.is_long() || run.length as f64 >= MAJORITY * loaded as f64;
            let is_patchwork = is_scattered && run.is_of_short_pieces();
            is_long && !is_patchwork
        };
        open.into_iter().map(|run| run.close(may_have_direction)).collect()
    }

    fn is_scattered(&self) -> bool {
        let (mut pieces, mut trend, mut low, mut high) = (0, Trend::default(), u64::MAX, 0);
        for run in self.open.iter().filter(|run| run.is_of_short_pieces()) {
            pieces += run.pieces;
            trend.merge(&run.trend);
            (low, high) = (low.min(run.hull.start), high.max(run.hull.end));
        }
        pieces >= MANY_PIECES
            && trend.correlation().abs() < MIN_CORRELATION
            && self.longest_jumps[0] as f64 >= LEAP_SHARE * (high - low) as f64
    }

    fn take_neighbour(&mut self, bytes: &Range<u64>) -> Option<OpenRun> {
        let runs = self.open.iter().enumerate().rev();
        let near = runs
            .filter_map(|(index, run)| Some((run.gap_to(bytes, self.small_hole_bytes)?, index)));
        let (_, nearest) = near.min_by_key(|&(gap, _)| gap)?;
        Some(self.open.remove(nearest))
    }
}

impl OpenRun {
    fn long_bytes(&self) -> u64 {
        let least_bytes = if self.faults >= LONG_RUN_FAULTS { 0 } else { MIN_WINDOW_BYTES };
        LONG_RUN_WINDOWS * self.window_bytes.max(least_bytes)
    }

    fn is_long(&self) -> bool {
        self.length >= self.long_bytes()
    }

    fn is_of_short_pieces(&self) -> bool {
        self.length / self.pieces < self.long_bytes()
    }

    fn close(self, may_have_direction: impl Fn(&Self) -> bool) -> ScanRun {
        let grown = (self.appended + self.prepended) as f64;
        let direction = match may_have_direction(&self) {
            true if self.appended as f64 >= MAJORITY * grown => Direction::Forward,
            true if self.prepended as f64 >= MAJORITY * grown => Direction::Backward,
            _ => Direction::None,
        };
        ScanRun { bytes: self.loaded, direction }
    }

    fn at(offset: u64) -> Self {
        Self { hull: offset..offset, pieces: 1, ..Self::default() }
    }

    /// How far `bytes` lie from an end of the run, if they are near enough to extend it.
    fn gap_to(&self, bytes: &Range<u64>, small_hole_bytes: u64) -> Option<u64> {
        let gap = |end: u64| bytes.start.saturating_sub(end).max(end.saturating_sub(bytes.end));
        let reach = |is_leading: bool| match is_leading {
            true => (self.length / 4).min(LARGE_HOLE_BYTES).max(small_hole_bytes),
            false => small_hole_bytes,
        };
        let ends = [
            (gap(self.hull.end), reach(self.appended >= self.prepended)),
            (gap(self.hull.start), reach(self.prepended >= self.appended)),
        ];
        ends.into_iter().filter(|(gap, reach)| gap <= reach).map(|(gap, _)| gap).min()
    }

    /// Direct reads of neighbouring tensors share a block, so a shared edge is not a repeat.
    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        let middle = bytes.start + length(bytes) / 2;
        self.hull.contains(&middle) && self.loaded.contains(&middle)
    }

    fn grow(&mut self, bytes: Range<u64>) {
        if self.length > 0 && bytes.start < self.hull.start {
            self.prepended += length(&bytes);
        } else if self.length > 0 && bytes.end > self.hull.end {
            self.appended += length(&bytes);
        }
        self.length += length(&bytes);
        self.cover(&bytes);
        self.loaded.insert(bytes);
    }

    fn absorb(&mut self, mut other: Self) {
        self.cover(&other.hull);
        self.length += other.length;
        self.appended += other.appended;
        self.prepended += other.prepended;
        self.faults += other.faults;
        self.pieces += other.pieces;
        self.trend.merge(&other.trend);
        self.window_bytes = self.window_bytes.max(other.window_bytes);
        if let Some((_, length)) = &mut self.growing_since {
            *length += other.length;
        }
        if other.loaded.len() > self.loaded.len() {
            std::mem::swap(&mut self.loaded, &mut other.loaded);
        }
        self.loaded.extend(other.loaded);
    }

    fn cover(&mut self, bytes: &Range<u64>) {
        self.hull = self.hull.start.min(bytes.start)..self.hull.end.max(bytes.end);
    }
}

/// `None` when nothing was loaded.
pub fn scans(tally: &Tally, distinct_bytes: u64) -> Option<Scans> {
    let loaded = Some(tally.sums.loaded).filter(|&loaded| loaded > 0)? as f64;
    let (forward, backward) = (tally.forward_bytes as f64, tally.backward_bytes as f64);
    let direction = match () {
        () if forward >= MAJORITY * loaded => Direction::Forward,
        () if backward >= MAJORITY * loaded => Direction::Backward,
        () if forward + backward >= (1.0 - MAJORITY) * loaded => Direction::Mixed,
        () => Direction::None,
    };
    let passes = (loaded / distinct_bytes.max(1) as f64).max(1.0);
    Some(Scans { runs: tally.runs, direction, passes })
}

pub fn pattern(loaded_bytes: u64, bytes_in_use: u64, scans: Option<&Scans>) -> Pattern {
    let Some(scans) = scans else { return Pattern::Resident };
    match scans.direction {
        _ if (loaded_bytes as f64) < RESIDENT_SHARE * bytes_in_use as f64 => Pattern::Resident,
        Direction::None => Pattern::Random,
        _ if scans.passes >= LOOP_PASSES => Pattern::Loop,
        Direction::Forward => Pattern::Sequential,
        Direction::Backward | Direction::Mixed => Pattern::Mixed,
    }
}
