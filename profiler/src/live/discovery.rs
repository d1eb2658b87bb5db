//! Finds the processes that are running a model.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use faultscope_host::model_files;
use faultscope_sys::proc;
use procfs::process::MMPermissions;

/// Smaller files are skipped: checking every one in every process would dominate the CPU cost.
const MIN_MODEL_BYTES: u64 = 1 << 20;

pub struct Found {
    pub pid: u32,
    /// The models that it has read into its heap. Mapped ones are found later, from /proc.
    pub read_models: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Discovery {
    /// By pid: the size of its address space and of its heap at the last scan, in pages.
    sizes: HashMap<u32, (u64, u64)>,
    /// Whether permission to read some process's memory map was denied.
    pub was_refused: bool,
}

impl Discovery {
    /// Examines only the processes that pass `is_wanted` and whose memory use has changed.
    pub fn scan(&mut self, is_wanted: impl Fn(u32) -> bool) -> Vec<Found> {
        let before = std::mem::take(&mut self.sizes);
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let found = pids.filter_map(|pid: u32| {
            // A kernel thread has no memory, and never will.
            let known = before.get(&pid).copied();
            let size = known.filter(|size| size.0 == 0).or_else(|| size_of(pid))?;
            self.sizes.insert(pid, size);
            let has_changed =
                known.is_none_or(|known| known.0 != size.0 || size.1 > known.1 + known.1 / 4);
            (size.0 > 0 && has_changed && is_wanted(pid))
                .then(|| self.examine(pid, size.1 * procfs::page_size()))?
        });
        found.collect()
    }

    fn examine(&mut self, pid: u32, heap_bytes: u64) -> Option<Found> {
        let words = Vec::from_iter(proc::command(pid).ok()?.into_iter().map(OsString::from));
        // Skip other faultscopes: a tracer has its target's models open, and a pager maps them.
        let is_faultscope =
            Path::new(words.first()?).file_name()?.to_string_lossy().starts_with("faultscope");
        if is_faultscope && words.get(1).is_none_or(|subcommand| subcommand != "run") {
            return None;
        }
        let maps = proc::memory_maps(pid)
            .inspect_err(|error| {
                self.was_refused |= error.kind() == std::io::ErrorKind::PermissionDenied
            })
            .ok()?;
        let is_large_data = |map: &&procfs::process::MemoryMap| {
            map.address.1 - map.address.0 >= MIN_MODEL_BYTES
                && !map.perms.contains(MMPermissions::EXECUTE)
        };
        let mut mapped =
            maps.iter().filter(is_large_data).filter_map(|map| proc::mapped_file(pid, map));
        if mapped.any(|link| is_model(&link)) {
            return Some(Found { pid, read_models: Vec::new() });
        }
        // A program that only copies or inspects a model has a heap far smaller than the file.
        let fits_heap = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| (MIN_MODEL_BYTES..=2 * heap_bytes).contains(&file.len()))
        };
        let open = proc::numbers::<i32>(pid, "fd")
            .into_iter()
            .map(|fd| proc::path(pid, format_args!("fd/{fd}")));
        let named = words.iter().skip(1).map(|word| {
            as_seen_by(pid, word.to_string_lossy().rsplit('=').next().unwrap_or_default())
        });
        let read_models =
            Vec::from_iter(open.chain(named).filter(|path| fits_heap(path) && is_model(path)));
        (!read_models.is_empty()).then_some(Found { pid, read_models })
    }
}

/// The size of the address space and of resident anonymous memory, in pages.
fn size_of(pid: u32) -> Option<(u64, u64)> {
    let text = proc::text(pid, "statm").ok()?;
    let mut pages = text.split(' ').map(|word| word.parse::<u64>().ok());
    let (size, resident, shared) = (pages.next()??, pages.next()??, pages.next()??);
    Some((size, resident.saturating_sub(shared)))
}

fn as_seen_by(pid: u32, path: &str) -> PathBuf {
    path.strip_prefix('/').map_or_else(
        || proc::path(pid, "cwd").join(path),
        |path| proc::path(pid, "root").join(path),
    )
}

fn is_model(link: &Path) -> bool {
    model_files::is_model(link, &link.read_link().unwrap_or(link.to_owned()))
}
