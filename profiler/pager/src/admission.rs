//! Validates a request to pin, and builds the pager for it.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use faultscope_analysis::{
    Report,
    advice::{
        fit::unevictable_bytes,
        pin::{self, CHUNK_BYTES, HEADROOM_BYTES, PinPlan, Weights},
    },
    experts::ExpertTable,
};
use faultscope_host::{model_files, options::PinSize};
use faultscope_sys::{
    cgroup::Cgroup,
    stat::{StatKey, stat_key},
};
use faultscope_text::units::Bytes;
use memmap2::MmapOptions;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rangemap::RangeSet;

use super::{
    engine::Engine,
    mapping::Mapping,
    reclaim::{Extent, Reclaimer},
    room::Room,
};

/// Who started the pager.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// The user, for a process that is already running or for none.
    Alone,
    /// `trace --pin`, which records the routes.
    Trace,
    /// `pin -- COMMAND`, where the command must run even if little can be locked.
    Command,
    /// The engine itself, by `faultscope_pager.h`.
    App,
}

pub struct Request<'a> {
    /// If empty, the models that the engine maps or, with no engine, those of the trace.
    pub models: &'a [PathBuf],
    pub engine: Option<u32>,
    pub size: PinSize,
    pub trace: Option<&'a Report>,
    pub role: Role,
}

/// A request that was accepted.
pub struct Pager {
    pub(super) role: Role,
    pub(super) engine: Option<u32>,
    pub(super) keys: Vec<StatKey>,
    pub(super) sizes: Vec<u64>,
    pub(super) room: Room,
    /// The room before the engine had allocated anything.
    pub(super) first_room_bytes: u64,
    /// `None` if there is no engine, or its pages cannot be reclaimed.
    pub(super) reclaimer: Option<Reclaimer>,
    pub(super) is_auto: bool,
    pub(super) most_bytes: u64,
    /// False where the limit on locked memory is too low.
    pub(super) locks: bool,
    /// Mappings of the files, which read them in pieces of these sizes.
    pub(super) by_chunk: Vec<Mapping>,
    pub(super) by_page: Vec<Mapping>,
    /// By file.
    pub(super) first_uses: Vec<Vec<Range<u64>>>,
    pub(super) embedding_tables: Vec<RangeSet<u64>>,
    /// The plan for a dense model, and for a mixture of experts that fits in memory.
    pub(super) whole: PinPlan,
    /// The plan for a mixture that does not fit.
    pub(super) mixture: Option<(PinPlan, ExpertTable)>,
    /// Warnings about the parts of the request that cannot be met.
    pub remarks: Vec<String>,
}

impl Pager {
    /// Refuses what cannot work, before anything is locked.
    pub fn prepare(request: &Request) -> Result<Self> {
        let peak = request.trace.and_then(|trace| trace.total.row.memory);
        let room = Room::of(
            request.engine.unwrap_or(std::process::id()),
            peak.map_or(0, unevictable_bytes),
        );
        if let Some(pid) = request.engine.filter(|_| room.is_limited()) {
            Cgroup::of(pid).context("the engine has ended")?.join().context(
                "cannot join the engine's cgroup, inside whose limit the pages must count; use sudo",
            )?;
        }
        // If memory still runs out, the OOM killer picks this process, not the engine.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        // khugepaged unmaps the pages that it merges, which would unlock them. This keeps it away,
        // and faults still read large folios.
        let _ = nix::sys::prctl::set_thp_disable(true);
        let (by_chunk, weights) = open_models(request)?;
        let untraced = weights.iter().filter(|file| {
            request.trace.is_some_and(|trace| pin::traced_file(trace, file).is_none())
        });
        let mut remarks = Vec::from_iter(untraced.map(|file| {
            let path = file.path.display();
            format!("the trace is not of {path}, so its weights are chosen by their names")
        }));
        let reclaimer = match (request.role, request.engine) {
            (Role::App, Some(pid)) => Some(Reclaimer::for_app(pid)?),
            (_, engine) => engine.map(Reclaimer::for_engine),
        };
        let (room_bytes, all_bytes) =
            (room.bytes(0), weights.iter().map(|file| file.size_bytes).sum());
        let foreign = by_chunk.iter().position(|mapping| !mapping.is_own());
        if let Some(file) = foreign.filter(|_| reclaimer.is_some() && all_bytes > room_bytes) {
            remarks.push(format!(
                "the kernel chooses which weights stay, since only its owner may release the pages of {}; use your own copy, or sudo",
                weights[file].path.display()
            ));
        }
        let reclaimer = reclaimer.filter(|_| foreign.is_none());
        let most_bytes = bytes_asked_for(request.size, all_bytes, room_bytes)?;
        let is_auto = matches!(request.size, PinSize::Auto);
        let serves_engine = is_auto && request.engine.is_some();
        let locks = match try_locking(most_bytes.min(room_bytes)) {
            Err(_) if serves_engine => false,
            outcome => outcome.map(|()| true)?,
        };
        let table = pin::expert_table(&weights);
        let mixture = (serves_engine && !table.is_empty()).then(|| {
            (PinPlan::without_experts(&weights, request.trace, procfs::page_size()), table)
        });
        let by_page = |mapping: &Mapping| Mapping::by_page(mapping.file.try_clone()?);
        let key = |mapping: &Mapping| Ok(stat_key(&mapping.file.metadata()?));
        Ok(Self {
            role: request.role,
            engine: request.engine,
            keys: by_chunk.iter().map(key).collect::<Result<_>>()?,
            sizes: weights.iter().map(|file| file.size_bytes).collect(),
            room,
            first_room_bytes: room_bytes,
            whole: PinPlan::new(&weights, request.trace, reclaimer.is_some()),
            reclaimer,
            is_auto,
            most_bytes,
            locks,
            by_page: by_chunk.iter().map(by_page).collect::<io::Result<_>>()?,
            by_chunk,
            first_uses: weights.iter().map(|file| pin::first_uses(file, request.trace)).collect(),
            embedding_tables: weights
                .iter()
                .map(|file| pin::embedding_tables(file).collect())
                .collect(),
            mixture,
            remarks,
        })
    }

    /// Whether the engine has yet to load the models, and all that fits is wanted.
    pub(super) fn is_starting_engine(&self) -> bool {
        self.is_auto && self.role != Role::Alone
    }

    pub(super) fn can_release(&self) -> bool {
        self.reclaimer.as_ref().is_some_and(Reclaimer::is_ready)
    }

    pub(super) fn release(&self, engine: &Engine, extents: &[Extent]) {
        self.reclaimer.iter().for_each(|own| own.release(engine, &self.by_chunk, extents));
    }
}

fn bytes_asked_for(size: PinSize, all_bytes: u64, room_bytes: u64) -> Result<u64> {
    let PinSize::Given(size) = size else { return Ok(all_bytes) };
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
        "at least {} must be pinned; give a size such as 512M or 50%",
        Bytes(CHUNK_BYTES)
    );
    Ok(bytes)
}

fn open_models(request: &Request) -> Result<(Vec<Mapping>, Vec<Weights>)> {
    let paths = match (request.models, request.engine, request.trace) {
        ([], Some(pid), _) => model_files::mapped_by(pid),
        ([], None, Some(trace)) => {
            trace.files.iter().map(|file| file.path.clone().into()).collect()
        }
        (named, ..) => model_files::expand_named(named, &Default::default())?,
    };
    ensure!(!paths.is_empty(), "no mapped model was found to pin; name it with --model");
    let opened = paths.iter().map(|path| {
        let failed = || format!("cannot map {}", path.display());
        let file = File::open(path).with_context(failed)?;
        let size_bytes = file.metadata()?.len();
        ensure!(size_bytes > 0, "{} is empty; name a model file", path.display());
        let weights = Weights {
            path: path.canonicalize().unwrap_or_else(|_| path.clone()),
            size_bytes,
            tensors: model_files::tensors_of(&file, size_bytes, path),
        };
        Ok((Mapping::by_chunk(file).with_context(failed)?, weights))
    });
    opened.collect()
}

/// Tests whether this much may be locked, on memory that is never touched and so costs no RAM.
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
        _ => Err(refusal(bytes, &io::Error::last_os_error())),
    }
}

fn lock_limit() -> Option<u64> {
    getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft)
}

pub fn refusal(bytes: u64, error: &io::Error) -> anyhow::Error {
    match lock_limit().filter(|&limit| limit < bytes) {
        Some(limit) => anyhow!(
            "the kernel refused to lock {}: without root, a process may lock {} here; use sudo, or raise `ulimit -l`",
            Bytes(bytes),
            Bytes(limit)
        ),
        None => anyhow!(
            "the kernel refused to lock {} ({error}); check that the model is not truncated, or pin less",
            Bytes(bytes)
        ),
    }
}
