//! Holds weights in memory beside an engine, and streams the rest past it.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::MmapOptions;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{
    engine::{self, Engine},
    follower::Follower,
    mapping::Mapping,
    room::Room,
};
use crate::{
    advice::{
        fit::unevictable_bytes,
        pin::{CHUNK_BYTES, HEADROOM_BYTES, Plan, Weights},
    },
    analysis::Report,
    capture::{
        cgroup::Cgroup,
        memory,
        models::{self, StatKey, stat_key},
        proc,
    },
    options::PinSize,
    trace::paging::Pinning,
    units::Bytes,
};

/// An engine that fills new memory as fast as it can takes longer than this to use up the reserve.
const ROOM_EVERY: Duration = Duration::from_millis(5);
const ENGINE_EVERY: Duration = Duration::from_millis(100);
pub(super) const READERS: usize = 2;

pub struct Request<'a> {
    /// When empty, those that the engine maps.
    pub models: &'a [PathBuf],
    pub engine: Option<u32>,
    pub size: PinSize,
    pub trace: Option<&'a Report>,
}

pub struct Pinner {
    plan: Plan,
    mappings: Vec<Mapping>,
    keys: Vec<StatKey>,
    room: Room,
    /// The engine's own memory at its peak, if a trace shows it.
    expected_bytes: u64,
    most_chunks: usize,
    engine: Option<u32>,
    reads_ahead: bool,
    /// What falls short of the request, and why.
    pub remarks: Vec<String>,
}

impl Pinner {
    /// Refuses what cannot work, before anything is locked.
    pub fn prepare(request: &Request) -> Result<Self> {
        let mut remarks = Vec::new();
        let room = Room::of(request.engine.unwrap_or(std::process::id()));
        if let Some(pid) = request.engine.filter(|_| room.is_limited()) {
            Cgroup::of(pid).context("the engine has ended")?.join().context(
                "cannot join the engine's cgroup, inside whose limit the pages must count; use sudo",
            )?;
        }
        // Should memory run out all the same, the kernel ends this process, not the engine.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        let (mappings, weights) = open_models(request)?;
        let refusal = request.engine.and_then(|pid| engine::try_page_out(pid).err());
        remarks.extend(refusal.as_ref().map(|error| {
            format!("the rest is not read ahead, since the engine's pages cannot be released ({error}); that needs root and Linux 5.10")
        }));
        let reads_ahead = request.engine.is_some() && refusal.is_none();
        let plan = Plan::new(&weights, request.trace, reads_ahead);
        let expected_bytes =
            request.trace.and_then(|it| it.total.row.memory).map_or(0, unevictable_bytes);
        let room_bytes = room.bytes(0, expected_bytes);
        let most_chunks = match request.size {
            PinSize::Auto => plan.chunks.len(),
            PinSize::Given(size) => {
                let all_bytes = plan.bytes(0..plan.chunks.len());
                let (bytes, most) =
                    (size.of(all_bytes).min(all_bytes), room_bytes.saturating_sub(HEADROOM_BYTES));
                ensure!(
                    bytes <= most,
                    "pinning {} would get the engine killed: beside its own memory and headroom there is room for {}; ask for less, or for `auto`",
                    Bytes(bytes),
                    Bytes(most)
                );
                ensure!(
                    bytes >= CHUNK_BYTES.min(all_bytes),
                    "at least {} is pinned; give a size such as 512M or 50%",
                    Bytes(CHUNK_BYTES)
                );
                if bytes == all_bytes { plan.chunks.len() } else { (bytes / CHUNK_BYTES) as usize }
            }
        };
        try_locking(plan.bytes(0..most_chunks).min(room_bytes))?;
        let keys =
            mappings.iter().map(|it| Ok(stat_key(&it.file.metadata()?))).collect::<Result<_>>()?;
        Ok(Self {
            plan,
            mappings,
            keys,
            room,
            expected_bytes,
            most_chunks,
            engine: request.engine,
            reads_ahead,
            remarks,
        })
    }

    /// Runs until `stop` is set or the engine ends. `on_held` is called when locking first pauses.
    pub fn run(&self, stop: &AtomicBool, on_held: impl FnOnce(&Pinning)) -> Result<Pinning> {
        let (locked, is_mapped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let (fetches, queue) = mpsc::channel();
        let queue = Mutex::new(queue);
        let next_fetch = || queue.lock().ok()?.recv().ok();
        thread::scope(|scope| {
            scope.spawn(|| self.follow(stop, &locked, &is_mapped, fetches));
            for _ in 0..READERS {
                scope.spawn(|| {
                    while let Some(chunk) = next_fetch().map(|index| &self.plan.chunks[index]) {
                        self.mappings[chunk.file].fetch(&chunk.bytes);
                    }
                });
            }
            let held = self.hold(stop, &locked, &is_mapped, on_held);
            stop.store(true, Relaxed);
            held
        })
    }

    /// Locks as much as there is room for, and gives it back as the engine grows.
    fn hold(
        &self,
        stop: &AtomicBool,
        locked: &AtomicUsize,
        is_mapped: &AtomicBool,
        on_held: impl FnOnce(&Pinning),
    ) -> Result<Pinning> {
        let (mut on_held, mut tightest) = (Some(on_held), None::<Pinning>);
        let mut count = 0;
        loop {
            let room_bytes = self.room.bytes(count as u64 * CHUNK_BYTES, self.expected_bytes);
            let allowed = |slack| {
                let bytes = room_bytes.saturating_sub(slack);
                let is_given = self.most_chunks < self.plan.chunks.len();
                let fitting = (bytes.saturating_sub(HEADROOM_BYTES) / CHUNK_BYTES) as usize;
                if is_given && self.most_chunks <= fitting {
                    self.most_chunks
                } else {
                    self.plan.lockable(bytes).min(self.most_chunks)
                }
            };
            while count > allowed(0) {
                count -= 1;
                let chunk = &self.plan.chunks[count];
                self.mappings[chunk.file].unlock(&chunk.bytes);
            }
            locked.store(count, Relaxed);
            let state = || Pinning {
                locked_bytes: self.plan.bytes(0..count),
                streamed_bytes: self.plan.bytes(count..self.plan.scan.len()),
                reads_ahead: self.reads_ahead,
                room_bytes: self.room.is_limited().then_some(room_bytes),
            };
            if stop.load(Relaxed) {
                return Ok(tightest.unwrap_or_else(state));
            }
            // The slack keeps a heap that wavers from locking and unlocking the same chunk.
            if count < allowed(CHUNK_BYTES / 4) {
                let chunk = &self.plan.chunks[count];
                self.mappings[chunk.file]
                    .lock(&chunk.bytes)
                    .map_err(|error| refusal(self.plan.bytes(0..count + 1), &error))?;
                count += 1;
                continue;
            }
            on_held.take().into_iter().for_each(|on_held| on_held(&state()));
            if is_mapped.load(Relaxed)
                && tightest.as_ref().is_none_or(|it| Some(room_bytes) < it.room_bytes)
            {
                tightest = Some(state());
            }
            thread::sleep(ROOM_EVERY);
        }
    }

    fn follow(
        &self,
        stop: &AtomicBool,
        locked: &AtomicUsize,
        is_mapped: &AtomicBool,
        fetches: mpsc::Sender<usize>,
    ) {
        let Some(root) = self.engine else { return };
        let mut follower = Follower::new(&self.plan, &self.mappings, fetches);
        let mut engine: Option<Engine> = None;
        while !stop.load(Relaxed) {
            if proc::text(root, "status").map_or(true, |status| status.contains("(zombie)")) {
                return stop.store(true, Relaxed);
            }
            // Its mappings may have changed. Looking for another process costs far more.
            engine = engine
                .and_then(|it| Engine::of(it.pid, &self.keys))
                .or_else(|| Engine::find(root, &self.keys));
            let since = Instant::now();
            is_mapped.store(engine.is_some(), Relaxed);
            while since.elapsed() < ENGINE_EVERY && !stop.load(Relaxed) {
                let followed = engine.as_ref().filter(|_| self.reads_ahead);
                thread::sleep(
                    followed.map_or(ROOM_EVERY, |it| follower.follow(it, locked.load(Relaxed))),
                );
            }
        }
    }
}

fn open_models(request: &Request) -> Result<(Vec<Mapping>, Vec<Weights>)> {
    let paths = match (request.models, request.engine, request.trace) {
        ([], Some(pid), _) => models::mapped_by(pid),
        ([], None, Some(trace)) => {
            trace.files.iter().map(|file| file.path.clone().into()).collect()
        }
        (named, ..) => models::expand_named(named)?,
    };
    ensure!(!paths.is_empty(), "no mapped model was found to pin; name it with --model");
    let opened = paths.iter().map(|path| {
        let failed = || format!("cannot map {}", path.display());
        let file = File::open(path).with_context(failed)?;
        let size_bytes = file.metadata()?.len();
        ensure!(size_bytes > 0, "{} is empty; name a model file", path.display());
        let weights = Weights { size_bytes, tensors: models::tensors_of(&file, size_bytes, path) };
        Ok((Mapping::new(file).with_context(failed)?, weights))
    });
    opened.collect()
}

/// Asks the kernel with memory that is never touched.
fn try_locking(bytes: u64) -> Result<()> {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
    }
    let untouched = MmapOptions::new().len(bytes.max(1) as usize).no_reserve_swap().map_anon()?;
    // SAFETY: locking changes no memory.
    match unsafe {
        libc::syscall(libc::SYS_mlock2, untouched.as_ptr(), untouched.len(), libc::MLOCK_ONFAULT)
    } {
        0 => Ok(()),
        _ => Err(refusal(bytes, &std::io::Error::last_os_error())),
    }
}

fn refusal(bytes: u64, error: &std::io::Error) -> anyhow::Error {
    match memory::lock_limit(std::process::id()).filter(|&limit| limit < bytes) {
        Some(limit) => anyhow!(
            "the kernel refused to lock {}: without root, a process may lock {} here; use sudo, or raise `ulimit -l`",
            Bytes(bytes),
            Bytes(limit)
        ),
        None => anyhow!(
            "the kernel refused to lock {} ({error}); check that the model is whole, or pin less",
            Bytes(bytes)
        ),
    }
}
