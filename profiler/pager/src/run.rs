//! The pager's main loop. It runs in stages, each with one locking plan. A stage ends when the set
//! of files in use changes, or when a mixture of experts starts or stops fitting in memory.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Thread},
    time::Duration,
};

use anyhow::Result;
use faultscope_analysis::{
    advice::pin::{CHUNK_BYTES, Chunk, Focus, PinPlan, reserve_bytes},
    experts::Layer,
};
use faultscope_trace::{Route, paging::Pinning};

use super::{
    Pager, Role,
    copies::Copies,
    experts::{ExpertPager, RouteListener},
    follower::Streamer,
    hits::Hits,
    locker::{Goal, Locked, Locker},
    mapping::Mapping,
    preload::Preload,
    readers::Readers,
    reclaim::Reclaimer,
    refill::Refill,
    watch::Watch,
};

/// An upper bound on how fast an engine can fill new memory, per second of its CPU time.
const FILL_BYTES_PER_SECOND: f64 = 4e9;
/// Even at that rate, an engine takes longer than this to use up the reserve.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(100);

const LOADING_MARGIN_DIVISOR: usize = 8;

/// What the pager reports while it runs.
pub enum News {
    /// The initial locking has finished, or reading ahead has begun since.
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
    /// Whether each file is to be held.
    files: Vec<bool>,
    holds: bool,
    leaves_out_copies: bool,
    pages_experts: bool,
    releases: bool,
}

/// The state that is kept from one stage to the next.
struct Run<'a, 'r> {
    pager: &'a Pager,
    readers: &'r Readers<'a>,
    stop: &'a AtomicBool,
    notify: &'a dyn Fn(News),
    watch: Watch<'a>,
    focus: Focus,
    /// The engine's pid and its fault events, which feed `focus`; no events if opening them failed.
    faults: Option<(u32, Option<Hits>)>,
    preload: Preload<'a>,
    refill: Refill,
    copies: Copies<'a>,
    routes: RouteListener,
    /// Whether the files that are held fit in the room.
    fits: bool,
    /// The engine's CPU time when the locker was last woken to measure the room.
    room_seen_at: Duration,
    /// The result to report: the state when an engine with a mapped model left the least room, with
    /// that room. Until a model is mapped, the latest state.
    tightest: Option<(Option<u64>, Pinning)>,
}

impl Pager {
    /// Runs until `stop` is set or the engine ends.
    pub fn run(&self, stop: &AtomicBool, notify: &dyn Fn(News)) -> Result<Pinning> {
        thread::scope(|scope| {
            let readers = &Readers::start(scope);
            let mut run = Run {
                pager: self,
                readers,
                stop,
                notify,
                preload: Preload::start(self, readers),
                watch: Watch::new(self.engine, &self.keys),
                focus: Focus::new(&self.sizes),
                faults: None,
                refill: Refill::new(false),
                copies: Copies::new(self),
                routes: RouteListener::default(),
                fits: false,
                room_seen_at: Duration::ZERO,
                tightest: None,
            };
            let mut next = Some(run.choose(self.room.bytes(0), None));
            while let Some(stage) = next {
                next = run.run_stage(&stage)?;
            }
            let pinning = run.tightest.map(|(_, pinning)| pinning).unwrap_or_default();
            Ok(Pinning { released_copy_bytes: run.copies.released_bytes, ..pinning })
        })
    }
}

impl<'a> Run<'a, '_> {
    /// Runs one stage. Returns the settings of the next, or `None` when the pager should exit.
    fn run_stage(&mut self, stage: &Stage) -> Result<Option<Stage>> {
        let (pager, readers) = (self.pager, self.readers);
        let mixture = pager.mixture.as_ref().filter(|_| stage.pages_experts);
        let (whole, mappings) = match mixture {
            Some((plan, _)) => (plan, &pager.by_page),
            None => (&pager.whole, &pager.by_chunk),
        };
        let plan = &whole.part(|chunk| stage.files[chunk.file] && !self.copies.is_dead(chunk));
        let goal = match mixture {
            _ if !stage.holds => Goal::Scan { most_chunks: 0 },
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
        let locker = Locker { plan, mappings, room: &pager.room, goal, locks: pager.locks, locked };
        thread::scope(|scope| {
            let mut experts =
                mixture.map(|(_, table)| ExpertPager::start(scope, table, pager, stage.releases));
            if let Some((experts, engine)) = experts.as_ref().zip(self.watch.engine()) {
                experts.evict_files(engine);
            }
            let is_unread = !self.fits || !pager.is_starting_engine();
            self.refill = Refill::new(is_unread && (stage.releases || !stage.pages_experts));
            let locking = scope.spawn(|| locker.run());
            let mut streamer = (stage.releases && experts.is_none())
                .then(|| Streamer::start(scope, plan, pager, readers));
            let next = loop {
                self.watch.update(self.preload.expects_mapping());
                self.record(stage, plan, locked, experts.as_ref());
                if self.stop.load(Relaxed)
                    || self.watch.has_ended()
                    || locked.should_end.load(Relaxed)
                {
                    break None;
                }
                self.preload.update(&self.watch, readers);
                for file in (0..stage.files.len()).filter(|&file| stage.files[file] && !self.fits) {
                    self.preload.decline(file, readers);
                }
                if let Some(pid) = self.preload.opener.filter(|_| self.watch.engine().is_none()) {
                    self.copies.expect(pid);
                }
                self.poll_engine(locked);
                if !self.fits || self.copies.wants_release() {
                    self.prepare_to_release();
                }
                self.refill(stage, plan, mappings, locked);
                let next = locked.room_bytes().map(|room| self.choose(room, Some(stage)));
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
            experts
                .into_iter()
                .zip(self.watch.engine())
                .for_each(|(own, engine)| own.finish(engine));
            locked.should_end.store(true, Relaxed);
            locking.thread().unpark();
            let outcome = locking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            outcome.map(|()| next)
        })
    }

    /// Paging stops at a wider margin than it starts at, so that a fluctuating heap does not restart
    /// the stage again and again.
    fn choose(&mut self, room_bytes: u64, current: Option<&Stage>) -> Stage {
        let pager = self.pager;
        // A model that fits is held only once it is read, and known to be used where it is mapped.
        let is_preloaded =
            pager.is_starting_engine() && pager.sizes.iter().sum::<u64>() <= pager.first_room_bytes;
        // Locking takes a CPU for a while, so it also waits for a pause in the engine's first work.
        let is_busy =
            self.watch.has_run_lately() && (self.copies.may_begin() || self.preload.is_early());
        let is_loaded = self.readers.is_idle() && !is_busy;
        let mut files = self.focus.files();
        for (file, is_wanted) in files.iter_mut().enumerate() {
            let is_held = current.is_some_and(|stage| stage.files[file]);
            // Beside copies, what is used in place lies in scraps, which are left alone if they fit.
            let is_paged = is_held && !self.fits;
            let do_fit =
                is_preloaded || (!is_paged && self.copies.in_place_bytes(file) <= room_bytes);
            let is_scraps = self.copies.has_copied(file) && do_fit;
            *is_wanted &= !self.watch.has_dropped(file)
                && !is_scraps
                && (!is_preloaded || is_held || (self.watch.maps(file) && is_loaded));
        }
        let wanted = (0..files.len()).filter(|&file| files[file]);
        let bytes: u64 = wanted.map(|file| self.copies.in_place_bytes(file)).sum();
        let margin = if self.fits { reserve_bytes(bytes) } else { 2 * reserve_bytes(bytes) };
        self.fits = bytes == 0 || (bytes + margin <= room_bytes && bytes <= pager.most_bytes);
        let mut stacks = pager.mixture.iter().flat_map(|(_, table)| table.stacks());
        Stage {
            // Without locking or releasing, whatever was held would only push other weights out.
            holds: self.fits
                || pager.locks
                || pager.reclaimer.as_ref().is_some_and(Reclaimer::is_near),
            leaves_out_copies: self.copies.are_complete(),
            pages_experts: !self.fits && stacks.any(|stack| files[stack.file]),
            releases: pager.can_release(),
            files,
        }
    }

    /// It begins once a model is opened: an engine that populates its mapping would otherwise fill
    /// the memory before any of its threads could be borrowed.
    fn prepare_to_release(&self) {
        let pid = self.watch.engine().map(|engine| engine.pid).or(self.preload.opener);
        if let Some((reclaimer, pid)) = self.pager.reclaimer.as_ref().zip(pid)
            && self.watch.has_run_lately()
            && let Err(error) = reclaimer.prepare(pid)
        {
            (self.notify)(News::Remark(format!(
                "the kernel chooses which weights stay, since the engine's pages cannot be released: {error}"
            )));
        }
    }

    fn poll_engine(&mut self, locked: &Locked) {
        let Some(engine) = self.watch.engine().filter(|_| self.watch.has_run_lately()) else {
            return;
        };
        let pager = self.pager;
        self.copies
            .update(engine)
            .into_iter()
            .for_each(|remark| (self.notify)(News::Remark(remark)));
        // Tracking which files are in use is pointless if they all fit, and unreliable for a
        // mixture, whose files are used at random.
        let is_short = locked.room_bytes().is_some_and(|room| room < pager.sizes.iter().sum());
        let is_new = self.faults.as_ref().is_none_or(|(pid, _)| *pid != engine.pid);
        if is_new && is_short && pager.sizes.len() > 1 && pager.mixture.is_none() {
            self.faults = Some((engine.pid, Hits::of_faults_quietly(engine.pid)));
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

    /// Reads back, in order of use, the weights that should stay but were evicted.
    fn refill(&mut self, stage: &Stage, plan: &PinPlan, mappings: &'a [Mapping], locked: &Locked) {
        if locked.room_bytes().is_none()
            || !self.readers.is_idle()
            || !self.refill.is_due(&self.watch)
        {
            return;
        }
        if !self.pager.locks {
            let count = locked.count.load(Relaxed);
            // Room is made first, or the kernel would evict what is to stay.
            if let Some(engine) = self.watch.engine().filter(|_| self.refill.is_first()) {
                let others = plan.chunks[count..].iter().filter(|_| stage.releases);
                self.pager.release(engine, &Vec::from_iter(others.map(Chunk::extent)));
            }
            // An engine that is loading reads and allocates faster than the pager can release.
            let is_loading = self.refill.is_first() && !self.fits && !stage.pages_experts;
            let spared = if is_loading { count / LOADING_MARGIN_DIVISOR } else { 0 };
            for chunk in plan.in_order_of_use(count - spared) {
                // One page stands for the chunk, since asking about all would delay the streaming.
                let middle = chunk.bytes.start.midpoint(chunk.bytes.end);
                let mapping = &mappings[chunk.file];
                if mapping.is_own() && !mapping.is_cached(&(middle..middle + 1)) {
                    self.readers.read(mapping, chunk.bytes.clone());
                }
            }
        }
        self.copies.refill_the_rest(self.readers);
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
        let is_loading = self.preload.is_alert(self.readers)
            || (self.copies.is_watching() && self.watch.engine().is_some())
            || (self.watch.engine().is_none() && self.preload.expects_mapping());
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

    fn record(
        &mut self,
        stage: &Stage,
        plan: &PinPlan,
        locked: &Locked,
        experts: Option<&ExpertPager>,
    ) {
        let Some(room_bytes) = locked.room_bytes() else { return };
        let mapped_room =
            self.watch.engine().filter(|_| !plan.chunks.is_empty()).map(|_| room_bytes);
        let paging = experts.and_then(ExpertPager::paging);
        let count = locked.count.load(Relaxed);
        let held_bytes = plan.bytes(0..count);
        let pinning = Pinning {
            locked_bytes: if self.pager.locks { held_bytes } else { 0 },
            kept_bytes: if self.pager.locks { 0 } else { held_bytes },
            streamed_bytes: plan.bytes(count..plan.scan.len()),
            reads_ahead: stage.releases && experts.is_none() && (self.pager.locks || !self.fits),
            room_bytes: self.pager.room.is_limited().then_some(room_bytes),
            experts: paging,
            released_copy_bytes: 0,
        };
        let way = |own: &Pinning| (own.reads_ahead, own.experts.map(|paging| paging.heard_by));
        let should_replace =
            self.tightest.as_ref().is_none_or(|(least, before)| match (*least, mapped_room) {
                (Some(least), Some(room)) => {
                    room < least || (way(&pinning) != (false, None) && way(&pinning) != way(before))
                }
                (Some(_), None) => false,
                (None, _) => true,
            });
        if !should_replace {
            return;
        }
        let before = self.tightest.replace((mapped_room, pinning.clone()));
        if before.is_none_or(|(_, before)| before.reads_ahead != pinning.reads_ahead) {
            (self.notify)(News::Locked(pinning));
        }
    }
}
