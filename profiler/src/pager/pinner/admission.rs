//! Makes a plan of a request to pin, or refuses it.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::MmapOptions;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Pinner;
use crate::{
    advice::{
        fit::unevictable_bytes,
        pin::{CHUNK_BYTES, HEADROOM_BYTES, PinPlan, Weights},
    },
    analysis::Report,
    model_files,
    options::PinSize,
    pager::{engine, mapping::Mapping, room::Room},
    sys::{cgroup::Cgroup, stat::stat_key},
    units::Bytes,
};

pub struct Request<'a> {
    /// When empty, those that the engine maps.
    pub models: &'a [PathBuf],
    pub engine: Option<u32>,
    pub size: PinSize,
    pub trace: Option<&'a Report>,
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
        let plan = PinPlan::new(&weights, request.trace, reads_ahead);
        let expected_bytes =
            request.trace.and_then(|trace| trace.total.row.memory).map_or(0, unevictable_bytes);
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
        let keys = mappings
            .iter()
            .map(|mapping| Ok(stat_key(&mapping.file.metadata()?)))
            .collect::<Result<_>>()?;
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
}

fn open_models(request: &Request) -> Result<(Vec<Mapping>, Vec<Weights>)> {
    let paths = match (request.models, request.engine, request.trace) {
        ([], Some(pid), _) => model_files::mapped_by(pid),
        ([], None, Some(trace)) => {
            trace.files.iter().map(|file| file.path.clone().into()).collect()
        }
        (named, ..) => model_files::expand_named(named)?,
    };
    ensure!(!paths.is_empty(), "no mapped model was found to pin; name it with --model");
    let opened = paths.iter().map(|path| {
        let failed = || format!("cannot map {}", path.display());
        let file = File::open(path).with_context(failed)?;
        let size_bytes = file.metadata()?.len();
        ensure!(size_bytes > 0, "{} is empty; name a model file", path.display());
        let weights =
            Weights { size_bytes, tensors: model_files::tensors_of(&file, size_bytes, path) };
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

pub fn refusal(bytes: u64, error: &std::io::Error) -> anyhow::Error {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft);
    match limit.filter(|&limit| limit < bytes) {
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
