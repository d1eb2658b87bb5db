//! Measures how fast a model file can be read: in bulk, and by a scan under memory pressure. The
//! two differ severalfold, because under pressure the kernel reads and reclaims page by page.

use std::{
    fs::File,
    ops::Range,
    os::fd::AsRawFd,
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::{
    Report,
    advice::pin::{CHUNK_BYTES, HEADROOM_BYTES, place_in_step},
    experts::Stack,
};
use faultscope_host::status::{self, Status};
use faultscope_sys::{cache, cgroup::MemoryLimit, proc, storage};
use faultscope_text::units::Bytes;
use faultscope_trace::paging::{Calibration, Spread};
use nix::sys::utsname::uname;

use super::{
    mapping::Mapping,
    readers::READERS,
    replay::{self, Job, Stopwatch},
};

const MIN_BYTES: u64 = 32 << 20;
const MAX_BYTES: u64 = 256 << 20;
/// Less is read from slow storage, so that a bulk pass takes about this long.
const PASS_TIME: Duration = Duration::from_millis(250);
/// Three experts of three slices each.
const SLICES_AT_ONCE: usize = 9;

/// Calibrates on the largest model of a trace, which must have been recorded on this machine.
pub fn calibrate_for(report: &Report) -> Result<Calibration> {
    let (index, model) = report
        .files
        .iter()
        .enumerate()
        .max_by_key(|(_, file)| file.size_bytes)
        .context("no model was found")?;
    let is_same = |file: std::fs::Metadata| file.is_file() && Some(file.len()) == model.size_bytes;
    ensure!(
        Path::new(&model.path).metadata().is_ok_and(is_same)
            && report.system.kernel.as_deref() == uname()?.release().to_str(),
        "the model's storage is not this machine's"
    );
    let mut tensors =
        Vec::from_iter(report.total.row.tensors.iter().filter(|tensor| tensor.file == index));
    tensors.sort_by_key(|tensor| place_in_step(&tensor.name, tensor.layer));
    let tensors =
        tensors.iter().map(|tensor| tensor.offset..tensor.offset + tensor.size_bytes).collect();
    let threads = thread::available_parallelism()?
        .get()
        .min(report.threads.unwrap_or(u32::MAX).max(1) as usize);
    let stack = report.routes.as_ref().and_then(|routes| routes.table.stacks().next());
    calibrate(
        model.path.as_ref(),
        &Workload { tensors, threads, slice_bytes: stack.map(Stack::slice_bytes) },
    )
}

struct Workload {
    /// In order of use.
    tensors: Vec<Range<u64>>,
    threads: usize,
    /// The size of one expert's slice of a tensor, for a mixture of experts.
    slice_bytes: Option<u64>,
}

/// Evicts and re-reads the start of the file, then restores the chunks that were cached before.
fn calibrate(model: &Path, workload: &Workload) -> Result<Calibration> {
    let mapping = Mapping::by_chunk(File::open(model)?)?;
    let size = mapping.file.metadata()?.len().min(MAX_BYTES) / CHUNK_BYTES * CHUNK_BYTES;
    ensure!(size >= MIN_BYTES, "the model is under {}, too small to time", Bytes(MIN_BYTES));
    let was_cached = cache::cached_pages(&mapping.file).unwrap_or_default();
    let measured = measure(&mapping, size, workload);
    let pages_per_chunk = (CHUNK_BYTES / procfs::page_size()) as usize;
    for (start, pages) in
        (0..size).step_by(CHUNK_BYTES as usize).zip(was_cached.chunks(pages_per_chunk))
    {
        match pages.iter().any(|state| state & 1 != 0) {
            true => mapping.fetch(&(start..start + CHUNK_BYTES)),
            false => mapping.evict(&(start..start + CHUNK_BYTES)),
        }
    }
    measured
}

fn measure(mapping: &Mapping, size: u64, workload: &Workload) -> Result<Calibration> {
    let in_time = bulk_pass(mapping, MIN_BYTES)? as f64 * PASS_TIME.as_secs_f64();
    let bytes = (in_time as u64 / CHUNK_BYTES * CHUNK_BYTES).clamp(MIN_BYTES, size);
    let bulk = (0..3).map(|_| bulk_pass(mapping, bytes)).collect::<Result<_>>()?;
    let by_page = Mapping::by_page(mapping.file.try_clone()?)?;
    let in_slices = |slice| (0..3).filter_map(|_| slice_pass(&by_page, bytes, slice)).collect();
    let slices = workload.slice_bytes.map(in_slices);
    cache::evict_range(&mapping.file, 0..size);
    let limit = MemoryLimit::create(bytes / 2 + HEADROOM_BYTES).ok();
    let within = workload.tensors.iter().filter(|tensor| tensor.start < bytes);
    let job = Job {
        model: proc::path(std::process::id(), format_args!("fd/{}", mapping.file.as_raw_fd())),
        tensors: within
            .map(|tensor| tensor.start as usize..tensor.end.min(bytes) as usize)
            .collect(),
        threads: workload.threads,
        evicts: limit.is_none(),
    };
    let mut command = Command::new("/proc/self/exe");
    command.arg(replay::COMMAND).stdin(Stdio::piped()).stdout(Stdio::null());
    let (mut scan, statuses) = status::spawn(command)?;
    let admitted = limit.as_ref().map(|limit| limit.admit(scan.id())).transpose();
    serde_json::to_writer(
        std::io::BufWriter::new(scan.stdin.take().context("the scan has no input")?),
        &job,
    )?;
    let (mut paging, mut failure) = (Vec::new(), "the scan under a memory limit failed".to_owned());
    for status in statuses {
        match status {
            Status::Scanned { bytes_per_second } => paging.push(bytes_per_second),
            Status::Failed { message } => failure = format!("{failure}: {message}"),
            _ => {}
        }
    }
    scan.wait()?;
    Ok(Calibration {
        paging_bytes_per_second: spread(paging).context(failure)?,
        bulk_bytes_per_second: spread(bulk).context("nothing was read")?,
        slice_bytes_per_second: slices.and_then(spread),
        readahead_bytes: workload.slice_bytes.and(storage::readahead_bytes(&mapping.file)),
        under_limit: admitted?.is_some(),
    })
}

/// Bytes a second when reading whole chunks, as the pager does.
fn bulk_pass(mapping: &Mapping, bytes: u64) -> Result<u64> {
    cache::evict_range(&mapping.file, 0..bytes);
    let (next, timer) = (AtomicU64::new(0), Stopwatch::start());
    let read = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(CHUNK_BYTES, Relaxed));
        starts
            .take_while(|&start| start < bytes)
            .for_each(|start| mapping.fetch(&(start..start + CHUNK_BYTES)));
    };
    thread::scope(|scope| (0..READERS).for_each(|_| drop(scope.spawn(read))));
    let speed = timer.speed(bytes);
    mapping.unmap(&(0..bytes));
    speed.context("the model stays cached: it is in memory (tmpfs), or another process maps it; stop that process")
}

/// Bytes a second when reading and releasing slices, as the pager does for missing experts.
fn slice_pass(mapping: &Mapping, bytes: u64, slice_bytes: u64) -> Option<u64> {
    cache::evict_range(&mapping.file, 0..bytes);
    let slice_bytes =
        slice_bytes.clamp(procfs::page_size(), CHUNK_BYTES).next_multiple_of(procfs::page_size());
    // Every other slice, since the chosen experts are seldom adjacent.
    let starts = (0..bytes - slice_bytes).step_by(2 * slice_bytes as usize);
    let (slices, timer) =
        (Vec::from_iter(starts.map(|start| start..start + slice_bytes)), Stopwatch::start());
    for missing in slices.chunks(SLICES_AT_ONCE) {
        missing.iter().for_each(|slice| mapping.request(slice));
        missing.iter().for_each(|slice| mapping.fetch(slice));
        missing.iter().for_each(|slice| mapping.unmap(slice));
        missing.iter().for_each(|slice| mapping.evict(slice));
    }
    timer.speed(bytes / 2)
}

fn spread(mut speeds: Vec<u64>) -> Option<Spread<u64>> {
    speeds.sort_unstable();
    Some(Spread {
        low: *speeds.first()?,
        expected: speeds[speeds.len() / 2],
        high: *speeds.last()?,
    })
}
