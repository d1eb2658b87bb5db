//! Reads a model as an engine does: tensor by tensor in order of use, each split among the threads.
//! The kernel's readahead handles that far worse than a sequential scan.

use std::{
    fs::File,
    io,
    ops::Range,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Instant,
};

use anyhow::Result;
use faultscope_host::status::{self, Status};
use faultscope_sys::{cache, proc};
use memmap2::Mmap;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that does this inside a memory limit.
pub const COMMAND: &str = "replay-for-calibration";
const PASSES: usize = 9;
/// These first passes are not reported: the large folios of the first read are still cached.
const SETTLING_PASSES: usize = 2;
/// One thread's unit of work: a few dozen rows of a matrix.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub model: PathBuf,
    pub tensors: Vec<Range<usize>>,
    pub threads: usize,
    /// Evict the file after each pass, where no memory limit could be set.
    pub evicts: bool,
}

/// Reads a [`Job`] from stdin, and sends each pass's speed as a status.
pub fn run() -> Result<()> {
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let file = File::open(&job.model)?;
    // As llama.cpp does; it doubles the readahead.
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_SEQUENTIAL)?;
    // SAFETY: the bytes are only read to have them loaded, so it does not matter if they change.
    let map = || unsafe { Mmap::map(&file) };
    let mut weights = map()?;
    for pass in 0..PASSES {
        let timer = Stopwatch::start();
        step(&weights, &job);
        let bytes = job.tensors.iter().map(Range::len).sum::<usize>() as u64;
        if let Some(speed) = timer.speed(bytes).filter(|_| pass >= SETTLING_PASSES) {
            status::send(&Status::Scanned { bytes_per_second: speed });
        }
        if job.evicts {
            weights = map()?;
            let end = job.tensors.iter().map(|tensor| tensor.end as u64).max().unwrap_or(0);
            cache::evict_range(&file, 0..end);
        }
    }
    Ok(())
}

fn step(weights: &[u8], job: &Job) {
    let mut pieces = Vec::new();
    for tensor in job.tensors.iter().filter_map(|bytes| weights.get(bytes.clone())) {
        let earlier = pieces.len();
        pieces.extend(tensor.chunks(PIECE_BYTES).map(|piece| (earlier, piece)));
    }
    let (next, done, page_size) =
        (AtomicUsize::new(0), AtomicUsize::new(0), procfs::page_size() as usize);
    let work = || {
        while let Some(&(earlier, piece)) = pieces.get(next.fetch_add(1, Relaxed)) {
            while done.load(Relaxed) < earlier {
                thread::yield_now();
            }
            std::hint::black_box(piece.iter().step_by(page_size).fold(0, |all, byte| all ^ byte));
            done.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| (0..job.threads).for_each(|_| drop(scope.spawn(work))));
}

pub struct Stopwatch(Instant, Option<u64>);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), read_bytes())
    }

    /// Bytes a second from storage, by the kernel's I/O accounting if it has any. `None` if under a
    /// quarter of `asked_bytes` came from storage.
    pub fn speed(&self, asked_bytes: u64) -> Option<u64> {
        let bytes = read_bytes().zip(self.1).map_or(asked_bytes, |(now, then)| now - then);
        (bytes >= asked_bytes / 4).then(|| (bytes as f64 / self.0.elapsed().as_secs_f64()) as u64)
    }
}

fn read_bytes() -> Option<u64> {
    proc::field(&proc::text(std::process::id(), "io").ok()?, "read_bytes")?.parse().ok()
}
