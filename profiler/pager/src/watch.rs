//! Tracks which process is the engine, and which models it maps.
//!
//! A process that has not run cannot have changed, and its CPU time is far cheaper to read than its
//! memory map. So an idle engine costs almost nothing to track, whatever the size of its model.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use faultscope_sys::{clock, proc, stat::StatKey};

use super::engine::Engine;

const CLOCK_EVERY: Duration = Duration::from_millis(2);
/// How often the memory map is re-read: after the processes have run, and while they seem idle.
const REFRESH_EVERY: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
/// The same, while some process is expected to map a model for the first time.
const SEEK_EVERY: Duration = Duration::from_millis(20);
/// Listing the descendants reads /proc for every process on the machine, so it is done less often.
const LIST_EVERY: Duration = Duration::from_millis(250);
const LATELY: Duration = Duration::from_millis(50);

pub struct Watch<'a> {
    root: Option<u32>,
    keys: &'a [StatKey],
    /// The root and its descendants, as last listed.
    family: Vec<u32>,
    listed_at: Instant,
    engine: Option<Arc<Engine>>,
    was_mapped: Vec<bool>,
    has_ended: bool,
    /// The total CPU time of `family`. It never decreases, even when a member exits.
    cpu_time: Duration,
    last_reading: Duration,
    read_at: Instant,
    ran_at: Instant,
    refreshed_at: Instant,
}

impl<'a> Watch<'a> {
    /// Without a root process there is nothing to track, and no file ever counts as dropped.
    pub fn new(root: Option<u32>, keys: &'a [StatKey]) -> Self {
        let now = Instant::now();
        let mut watch = Self {
            root,
            keys,
            family: root.map(family_of).unwrap_or_default(),
            listed_at: now,
            engine: None,
            was_mapped: vec![false; keys.len()],
            has_ended: false,
            cpu_time: Duration::ZERO,
            last_reading: Duration::ZERO,
            read_at: now,
            ran_at: now,
            refreshed_at: now,
        };
        watch.refresh();
        watch
    }

    pub fn update(&mut self, expects_mapping: bool) {
        if self.read_at.elapsed() < CLOCK_EVERY {
            return;
        }
        self.read_at = Instant::now();
        let times = self.family.iter().filter_map(|&pid| clock::cpu_ns(pid));
        let reading: Duration = times.map(Duration::from_nanos).sum();
        if reading != self.last_reading {
            self.cpu_time += reading.saturating_sub(self.last_reading);
            (self.last_reading, self.ran_at) = (reading, self.read_at);
        }
        let pause = match self.ran_at > self.refreshed_at {
            true if expects_mapping && !self.was_mapped.contains(&true) => SEEK_EVERY,
            true => REFRESH_EVERY[0],
            false => REFRESH_EVERY[1],
        };
        if self.refreshed_at.elapsed() >= pause {
            self.refresh();
        }
    }

    pub fn engine(&self) -> Option<&Arc<Engine>> {
        self.engine.as_ref()
    }

    pub fn family(&self) -> &[u32] {
        &self.family
    }

    pub fn maps(&self, file: usize) -> bool {
        self.engine().is_some_and(|engine| engine.maps(file))
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    pub fn has_run_lately(&self) -> bool {
        self.ran_at.elapsed() < LATELY
    }

    /// Whether the engine mapped the file once, and no longer does.
    pub fn has_dropped(&self, file: usize) -> bool {
        self.was_mapped[file] && !self.maps(file)
    }

    fn refresh(&mut self) {
        self.refreshed_at = Instant::now();
        let Some(root) = self.root else { return };
        self.has_ended = proc::live_thread(root).is_none();
        let known = self.engine.take().and_then(|engine| Engine::of(engine.pid, self.keys));
        if known.is_none() && self.listed_at.elapsed() >= LIST_EVERY {
            (self.family, self.listed_at) = (family_of(root), Instant::now());
        }
        let found =
            known.or_else(|| self.family.iter().find_map(|&pid| Engine::of(pid, self.keys)));
        self.engine = found.map(Arc::new);
        for (file, was_mapped) in self.was_mapped.iter_mut().enumerate() {
            *was_mapped |= self.engine.as_ref().is_some_and(|engine| engine.maps(file));
        }
    }
}

/// Parents come before their children. This process is left out, since it maps the models too.
fn family_of(root: u32) -> Vec<u32> {
    let pids = proc::other_processes();
    let parents =
        Vec::from_iter(pids.filter_map(|pid| Some((pid, proc::status_number(pid, "PPid")?))));
    let (mut family, mut next) = (vec![root], 0);
    while let Some(&parent) = family.get(next) {
        family.extend(parents.iter().filter(|(_, ppid)| *ppid == parent).map(|(pid, _)| pid));
        next += 1;
    }
    family
}
