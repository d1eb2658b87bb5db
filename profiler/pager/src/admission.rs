//! Validates a request to pin, and builds the pager for it.

use std::{
    fs::{self, File},
    io,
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

use super::{engine, mapping::Mapping, room::Room};

/// Who started the pager.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// The user, for a process that is already running or for none.
    Alone,
    /// `trace --pin`, which records the routes.
    Trace,
    /// `pin -- COMMAND`, where the command must run even if little can be locked.
    Command,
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
    /// Whether the engine's pages can be reclaimed.
    pub(super) can_release: bool,
    pub(super) most_bytes: u64,
    /// The scheme for a dense model, and for a mixture of experts that fits in memory.
    pub(super) whole: Scheme,
    /// The scheme for a mixture that does not fit.
    pub(super) mixture: Option<(Scheme, ExpertTable)>,
    /// Warnings about the parts of the request that cannot be met.
    pub remarks: Vec<String>,
}

/// What to lock, and the mappings that read it in pieces of the right size.
pub(super) struct Scheme {
    pub plan: PinPlan,
    pub mappings: Vec<Mapping>,
}

impl Pager {
    /// Refuses what cannot work, before anything is locked.
    pub fn prepare(request: &Request) -> Result<Self> {
        let mut remarks = Vec::new();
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
        let (mappings, weights) = open_models(request)?;
        for unknown in weights.iter().filter(|file| {
            request.trace.is_some_and(|trace| pin::traced_file(trace, file).is_none())
        }) {
            let path = unknown.path.display();
            remarks.push(format!(
                "the trace is not of {path}, so its weights are chosen by their names"
            ));
        }
        let table = pin::expert_table(&weights);
        let is_auto = matches!(request.size, PinSize::Auto);
        let pages_experts = is_auto && request.engine.is_some() && !table.is_empty();
        let refusal = request.engine.and_then(|pid| engine::try_page_out(pid).err());
        remarks.extend(refusal.as_ref().map(|error| {
            let loss = if pages_experts { "the kernel chooses which experts stay" } else { "the rest is not read ahead" };
            format!("{loss}, since the engine's pages cannot be released ({error}); that needs root and Linux 5.10")
        }));
        let can_release = request.engine.is_some() && refusal.is_none();
        let plan = PinPlan::new(&weights, request.trace, can_release);
        let (room_bytes, all_bytes) = (room.bytes(0), plan.bytes(0..plan.chunks.len()));
        let mut most_bytes = bytes_asked_for(request.size, all_bytes, room_bytes)?;
        match try_locking(most_bytes.min(room_bytes)) {
            Err(refusal) if pages_experts || (is_auto && request.role == Role::Command) => {
                // Leave room for the perf ring buffers, which may count against RLIMIT_MEMLOCK too.
                most_bytes = lock_limit().unwrap_or(0).saturating_sub(CHUNK_BYTES);
                remarks.push(format!("{refusal:#}"));
            }
            outcome => outcome?,
        }
        let by_page = |mapping: &Mapping| Mapping::by_page(mapping.file.try_clone()?);
        let mixture = pages_experts.then(|| {
            let plan = PinPlan::without_experts(&weights, request.trace, procfs::page_size());
            let mappings = mappings.iter().map(by_page).collect::<io::Result<_>>()?;
            io::Result::Ok((Scheme { plan, mappings }, table))
        });
        let key = |mapping: &Mapping| Ok(stat_key(&mapping.file.metadata()?));
        Ok(Self {
            role: request.role,
            engine: request.engine,
            keys: mappings.iter().map(key).collect::<Result<_>>()?,
            sizes: weights.iter().map(|file| file.size_bytes).collect(),
            room,
            can_release,
            most_bytes,
            mixture: mixture.transpose()?,
            whole: Scheme { plan, mappings },
            remarks,
        })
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
