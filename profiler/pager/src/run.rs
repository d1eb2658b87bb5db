//! The pager's main loop. It runs in stages, each with one locking plan. A stage ends when the set
//! of files in use changes, or when a mixture of experts starts or stops fitting in memory.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Thread},
    time::Duration,
};

use anyhow::Result;
use faultscope_analysis::{
    advice::pin::{CHUNK_BYTES, Focus, PinPlan, RESERVE_BYTES},
    experts::Layer,
};
use faultscope_trace::{Route, paging::Pinning};

use super::{
    Pager, Role,
    copy_watch::CopyWatch,
    experts::{ExpertPager, RouteListener},
    follower::Streamer,
    hits::Hits,
    locker::{Goal, Locked, Locker},
    watch::Watch,
};

/// An upper bound on how fast an engine can fill new memory, per second of its CPU time.
const FILL_BYTES_PER_SECOND: f64 = 4e9;
/// Even at that rate, an engine takes longer than this to use up the reserve.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// What the pager reports while it runs.
pub enum News {
    /// The initial locking has finished.
    Locked(Pinning),
    Remark(String),
    /// Sent only in `Role::Trace`. The time is from `CLOCK_MONOTONIC`.
    Routed {
        time_ns: u64,
        route: Route,
    },
}

/// The settings of one stage. When they change, a new stage begins.
#[derive(Clone, PartialEq)]
struct Stage {
    /// Whether each file is in use.
    files: Vec<bool>,
    pages_experts: bool,
}

/// The state that is kept from one stage to the next.
struct Run<'a> {
    pager: &'a Pager,
    stop: &'a AtomicBool,
    notify: &'a dyn Fn(News),
    watch: Watch<'a>,
    focus: Focus,
    /// The engine's pid and its fault events, which feed `focus`; no events if opening them failed.
    faults: Option<(u32, Option<Hits>)>,
    copies: Option<CopyWatch>,
    routes: RouteListener,
    /// The engine's CPU time when the locker was last woken to measure the room.
    room_seen_at: Duration,
    /// The result to report: the state when an engine with a mapped model left the least room, with
    /// that room. Until a model is mapped, the latest state.
    tightest: Option<(Option<u64>, Pinning)>,
}

impl Pager {
    /// Runs until `stop` is set or the engine ends.
    pub fn run(&self, stop: &AtomicBool, notify: &dyn Fn(News)) -> Result<Pinning> {
        let mut run = Run {
            pager: self,
            stop,
            notify,
            watch: Watch::new(self.engine, &self.keys),
            focus: Focus::new(&self.sizes),
            faults: None,
            // A trace detects copies itself, and needs the CPU's few hardware breakpoints.
            copies: (self.role == Role::Command).then(|| CopyWatch::new(self.sizes.iter().sum())),
            routes: RouteListener::default(),
            room_seen_at: Duration::ZERO,
            tightest: None,
        };
        let mut next = Some(run.choose(self.room.bytes(0), true));
        while let Some(stage) = next {
            next = run.run_stage(&stage)?;
        }
        Ok(run.tightest.map(|(_, pinning)| pinning).unwrap_or_default())
    }
}

impl Run<'_> {
    /// Runs one stage. Returns the settings of the next, or `None` when the pager should exit.
    fn run_stage(&mut self, stage: &Stage) -> Result<Option<Stage>> {
        let pager = self.pager;
        let mixture = pager.mixture.as_ref().filter(|_| stage.pages_experts);
        let scheme = mixture.map_or(&pager.whole, |(scheme, _)| scheme);
        let (plan, mappings) = (&scheme.plan.of_files(&stage.files), &scheme.mappings[..]);
        let goal = match mixture {
            Some((_, table)) => Goal::BesideExperts {
                most_bytes: pager.most_bytes,
                layer_bytes: table.layers().iter().map(Layer::bytes).max().unwrap_or(0),
            },
            None if pager.most_bytes >= plan.bytes(0..plan.chunks.len()) => {
                Goal::Scan { most_chunks: plan.chunks.len() }
            }
            None => Goal::Scan { most_chunks: (pager.most_bytes / CHUNK_BYTES) as usize },
        };
        let locked = &Locked::default();
        let locker = Locker { plan, mappings, room: &pager.room, goal, locked };
        thread::scope(|scope| {
            let mut experts = mixture
                .map(|(_, table)| ExpertPager::start(scope, table, mappings, pager.can_release));
            if let Some((experts, engine)) = experts.as_ref().zip(self.watch.engine()) {
                experts.evict_files(engine);
            }
            let locking = scope.spawn(|| locker.run());
            let mut streamer = (pager.can_release && experts.is_none())
                .then(|| Streamer::start(scope, plan, mappings));
            let next = loop {
                self.watch.update();
                self.record(plan, locked, experts.as_ref());
                if self.stop.load(Relaxed)
                    || self.watch.has_ended()
                    || locked.should_end.load(Relaxed)
                {
                    break None;
                }
                self.poll_engine(locked);
                let next = locked.room_bytes().map(|room| self.choose(room, stage.pages_experts));
                if next.as_ref().is_some_and(|next| next != stage) {
                    break next;
                }
                let pause = self.wake_locker_if_due(locked, locking.thread());
                match (&mut experts, &mut streamer, self.watch.engine()) {
                    (Some(experts), _, Some(_)) => self.page_experts(experts, plan, locked, pause),
                    (_, Some(streamer), Some(engine)) if streamer.has_work(locked) => {
                        thread::sleep(streamer.follow(engine, &self.watch, locked).min(pause));
                    }
                    _ => self.only_listen(pause),
                }
            };
            locked.should_end.store(true, Relaxed);
            locking.thread().unpark();
            let outcome = locking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            outcome.map(|()| next)
        })
    }

    /// Expert paging stops at a wider margin than it starts at, so that a fluctuating heap does not
    /// restart the stage again and again.
    fn choose(&self, room_bytes: u64, pages_experts: bool) -> Stage {
        let mut files = self.focus.files();
        for (file, is_wanted) in files.iter_mut().enumerate() {
            *is_wanted &= !self.watch.has_dropped(file);
        }
        let sizes = self.pager.sizes.iter().zip(&files).filter(|(_, is_wanted)| **is_wanted);
        let bytes: u64 = sizes.map(|(size, _)| size).sum();
        let margin = if pages_experts { 2 * RESERVE_BYTES } else { RESERVE_BYTES };
        let fits = bytes + margin <= room_bytes && bytes <= self.pager.most_bytes;
        let mut stacks = self.pager.mixture.iter().flat_map(|(_, table)| table.stacks());
        let has_experts = stacks.any(|stack| files[stack.file]);
        Stage { pages_experts: has_experts && !fits, files }
    }

    fn poll_engine(&mut self, locked: &Locked) {
        let Some(engine) = self.watch.engine().filter(|_| self.watch.has_run_lately()) else {
            return;
        };
        let remark = self.copies.as_mut().and_then(|copies| copies.update(engine));
        remark.into_iter().for_each(|remark| (self.notify)(News::Remark(remark)));
        // Tracking which files are in use is pointless if they all fit, and unreliable for a
        // mixture, whose files are used at random.
        let pager = self.pager;
        let is_short = locked.room_bytes().is_some_and(|room| room < pager.sizes.iter().sum());
        let is_new = self.faults.as_ref().is_none_or(|(pid, _)| *pid != engine.pid);
        if is_new && is_short && pager.sizes.len() > 1 && pager.mixture.is_none() {
            self.faults = Some((engine.pid, Hits::of_faults(engine.pid)));
            self.focus = Focus::new(&pager.sizes);
        }
        if let Some((_, Some(faults))) = &mut self.faults {
            faults.add_new_threads();
            faults.drain_faults(|address| {
                if let Some((file, offset)) = engine.place_of(address) {
                    self.focus.fault(file, offset);
                }
            });
        }
    }

    /// Wakes the locker once the engine has had enough CPU time to fill the spare room. Returns how
    /// long to sleep before checking again.
    fn wake_locker_if_due(&mut self, locked: &Locked, locker: &Thread) -> Duration {
        let to_fill = Duration::from_secs_f64(
            locked.slack_bytes.load(Relaxed) as f64 / FILL_BYTES_PER_SECOND,
        );
        if self.watch.cpu_time() >= self.room_seen_at + to_fill.max(MIN_PAUSE / 2) {
            self.room_seen_at = self.watch.cpu_time();
            locker.unpark();
        }
        let is_loading = self.watch.engine().is_none()
            || self.copies.as_ref().is_some_and(CopyWatch::is_watching);
        match self.watch.has_run_lately() {
            true if is_loading => MIN_PAUSE,
            true => (to_fill / 4).clamp(MIN_PAUSE, MAX_PAUSE),
            false => (to_fill / 4).clamp(IDLE_PAUSE, MAX_PAUSE),
        }
    }

    fn page_experts(
        &mut self,
        experts: &mut ExpertPager,
        plan: &PinPlan,
        locked: &Locked,
        pause: Duration,
    ) {
        let Some(engine) = self.watch.engine() else { return };
        if let Some(room_bytes) = locked.room_bytes() {
            experts.set_room(engine, room_bytes, plan.bytes(0..plan.chunks.len()));
        }
        // A long wait is safe while the engine is idle: its first route or fault ends the wait, and
        // until then its heap can take the experts' memory, which is not locked.
        let timeout = if self.watch.has_run_lately() { pause } else { MAX_PAUSE };
        let heard = self.routes.listen(&self.watch, true, timeout);
        heard.faults.iter().for_each(|&address| experts.fault(engine, address));
        if let Some((time_ns, route)) = heard.route {
            experts.route(engine, &route);
            self.report_route(time_ns, route);
        }
    }

    /// Waits for `pause`. Under `trace` it still records the routes of a mixture that needs no
    /// paging.
    fn only_listen(&mut self, pause: Duration) {
        if self.pager.role != Role::Trace || self.pager.mixture.is_none() {
            self.routes = RouteListener::default();
            return thread::sleep(pause);
        }
        if let Some((time_ns, route)) = self.routes.listen(&self.watch, false, pause).route {
            self.report_route(time_ns, route);
        }
    }

    fn report_route(&self, time_ns: u64, route: Route) {
        if self.pager.role == Role::Trace {
            (self.notify)(News::Routed { time_ns, route });
        }
    }

    fn record(&mut self, plan: &PinPlan, locked: &Locked, experts: Option<&ExpertPager>) {
        let Some(room_bytes) = locked.room_bytes() else { return };
        let mapped_room = self.watch.engine().map(|_| room_bytes);
        let paging = experts.and_then(ExpertPager::paging);
        let should_replace =
            self.tightest.as_ref().is_none_or(|(least, before)| match (*least, mapped_room) {
                (Some(least), Some(room)) => {
                    room < least
                        || (paging.is_some()
                            && paging.map(|paging| paging.heard_by)
                                != before.experts.map(|paging| paging.heard_by))
                }
                (Some(_), None) => false,
                (None, _) => true,
            });
        if !should_replace {
            return;
        }
        let count = locked.count.load(Relaxed);
        let pinning = Pinning {
            locked_bytes: plan.bytes(0..count),
            streamed_bytes: plan.bytes(count..plan.scan.len()),
            reads_ahead: self.pager.can_release && experts.is_none(),
            room_bytes: self.pager.room.is_limited().then_some(room_bytes),
            experts: paging,
        };
        if self.tightest.replace((mapped_room, pinning.clone())).is_none() {
            (self.notify)(News::Locked(pinning));
        }
    }
}
