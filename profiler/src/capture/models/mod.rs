//! The model files that a recording watches, and their place in the page cache.

mod identity;

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    backend::{Backend, CacheKey, LEAST_NOTABLE_BYTES, MAX_FILES},
    files::WrittenFiles,
    recorder::Recorder,
};
use crate::{
    model_files::{DataFiles, is_model},
    sys::{
        cache,
        stat::{StatKey, stat_key},
    },
    trace::{Fact, FileId, ModelFile, Signal},
    units::Bytes,
};

/// A smaller file is a header alone, such as the one with which ollama tries its devices.
const LEAST_FOUND_BYTES: u64 = 256;
const BEHIND_FUSE: &str = "it is on FUSE, and the file behind that cannot be evicted from here, so \
                           this run may not be cold; use that file itself, which for Android's /sdcard \
                           is under /data/media/0";

struct Model {
    /// Kept open so that its inode number cannot pass to another file.
    file: File,
    /// The file's metadata when it was first watched.
    metadata: Metadata,
    path: PathBuf,
    cache_key: CacheKey,
}

pub struct Models {
    models: Vec<Model>,
    ids: HashMap<StatKey, FileId>,
    /// Files found not to be models, with size and time, since writing can make one a model.
    others: HashSet<(StatKey, u64, i64, i64)>,
    /// Whether any file that looks like a model counts, or only those that were named.
    discover: bool,
    evict: bool,
    lists_cached_pages: bool,
    data_files: DataFiles,
    pub written: WrittenFiles,
}

impl Models {
    pub fn new(discover: bool, evict: bool) -> Self {
        let (models, ids, others, data_files, written) = Default::default();
        Self {
            models,
            ids,
            others,
            discover,
            evict,
            lists_cached_pages: false,
            data_files,
            written,
        }
    }

    /// For a live view, which shows where in a file the cached pages are.
    pub fn listing_cached_pages(self) -> Self {
        Self { lists_cached_pages: true, ..self }
    }

    pub fn ids(&self) -> std::ops::Range<FileId> {
        0..self.models.len() as FileId
    }

    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }

    /// Like [`Self::recognise`], but finds no new model.
    pub fn known(&self, link: &Path) -> Option<FileId> {
        self.ids.get(&stat_key(&fs::metadata(link).ok()?)).copied()
    }

    /// The model that `link`, an entry of process `pid` under /proc, leads to.
    pub fn recognise(
        &mut self,
        link: &Path,
        pid: u32,
        backend: &mut dyn Backend,
        recorder: &mut Recorder,
    ) -> Option<FileId> {
        let metadata = fs::metadata(link).ok().filter(Metadata::is_file)?;
        let key = stat_key(&metadata);
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        }
        if !self.discover
            || metadata.len() < LEAST_FOUND_BYTES
            || !self.others.insert((key, metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
        {
            return None;
        }
        let path = fs::read_link(link).unwrap_or_else(|_| link.to_owned());
        if !self.data_files.contains(&key) && !is_model(link, &path) {
            return None;
        }
        let id = self.add(File::open(link).ok()?, path, pid, backend, recorder);
        self.add_small_data_files(backend, recorder);
        id
    }

    /// The opening of a small file is seen only if it is watched already. Half of the places are
    /// left for the large ones.
    fn add_small_data_files(&mut self, backend: &mut dyn Backend, recorder: &mut Recorder) {
        let room = (MAX_FILES / 2).saturating_sub(self.models.len());
        for path in self.data_files.smaller_than(LEAST_NOTABLE_BYTES).into_iter().take(room) {
            if let Ok(file) = File::open(&path) {
                self.add(file, path, std::process::id(), backend, recorder);
            }
        }
    }

    /// Starts watching a file as it is seen from process `pid`, before that loads any of it.
    pub fn add(
        &mut self,
        file: File,
        path: PathBuf,
        pid: u32,
        backend: &mut dyn Backend,
        recorder: &mut Recorder,
    ) -> Option<FileId> {
        let metadata = file.metadata().ok()?;
        if let Some(&id) = self.ids.get(&stat_key(&metadata)) {
            return Some(id);
        }
        if self.models.len() == MAX_FILES {
            recorder.warn(format!(
                "only the first {MAX_FILES} model files are traced; choose with --model"
            ));
            return None;
        }
        let (name, size_bytes) = (path.display().to_string(), metadata.len());
        let (format, tensors) = self.data_files.read_table(&file, size_bytes, &path);
        let tensors = tensors.unwrap_or_else(|error| {
            recorder.warn(format!(
                "{name}: {error}, so it is reported by offset range; check that the file is whole"
            ));
            Vec::new()
        });
        if self.evict {
            cache::evict(&file);
        }
        let identity = identity::find(&file, &metadata, pid, backend.page_cache_events());
        let cached_bytes = cache::cached_bytes(&file);
        if self.evict {
            let stayed = cached_bytes.filter(|&bytes| bytes > size_bytes / 100);
            let warning = why_not_cold(identity.filesystem.as_deref().unwrap_or_default(), stayed);
            warning.into_iter().for_each(|warning| recorder.warn(format!("{name}: {warning}")));
        }
        if backend.page_cache_events().is_some() {
            self.check_identity(&name, identity.key, recorder);
        }

        let id = self.models.len() as FileId;
        if let Err(error) = backend.watch_file(id, &file, identity.key) {
            let reason = format!("the page cache of {name} is not seen: {error}");
            recorder.missing(Signal::Insertions, &reason);
            recorder.missing(Signal::Evictions, &reason);
            recorder.warn(reason);
        }
        let (format, filesystem) = (format.map(str::to_owned), identity.filesystem);
        let described =
            ModelFile { id, path: name, size_bytes, format, filesystem, cached_bytes, tensors };
        recorder.fact(Fact::File(described));
        if let Some(pages) = self.lists_cached_pages.then(|| cache::cached_runs(&file)).flatten() {
            recorder.fact(Fact::Cached { file: id, pages });
        }
        self.ids.insert(stat_key(&metadata), id);
        self.models.push(Model { file, metadata, path, cache_key: identity.key });
        Some(id)
    }

    /// Called at the end. A model is still the file that was opened, whatever has its name now.
    pub fn warn_of_changes(&self, recorder: &mut Recorder) {
        for Model { file, metadata: before, path, .. } in &self.models {
            let Ok(now) = file.metadata() else { continue };
            let change = if now.len() != before.len() {
                format!(
                    "went from {} to {} during the run, so its tensors and evictions may be wrong",
                    Bytes(before.len()),
                    Bytes(now.len())
                )
            } else if now.modified().ok() != before.modified().ok() {
                "was written to during the run, so its loads include the writes".to_owned()
            } else if now.nlink() == 0 && before.nlink() > 0 {
                "was deleted or replaced during the run; its figures are those of the old file"
                    .to_owned()
            } else {
                continue;
            };
            recorder.warn(format!("{} {change}", path.display()));
        }
    }

    fn check_identity(&self, name: &str, key: CacheKey, recorder: &mut Recorder) {
        if key.device.is_none() {
            recorder.warn(format!(
                "{name}: the file behind it could not be identified, so its loads and evictions \
                 are matched by inode number alone and may be wrong"
            ));
        }
        if let Some(twin) = self.models.iter().find(|model| model.cache_key == key) {
            recorder.warn(format!(
                "{name}: the kernel gives it the same identity as {}, which is charged with the \
                 loads and evictions of both",
                twin.path.display()
            ));
        }
    }
}

/// `stayed_bytes` are those that were still cached after the file was evicted, if they were many.
fn why_not_cold(filesystem: &str, stayed_bytes: Option<u64>) -> Option<String> {
    let why = match filesystem.split('.').next() {
        Some("fuse" | "sdcardfs") => return Some(BEHIND_FUSE.to_owned()),
        Some("tmpfs" | "ramfs") => "it lives in memory; copy it to a disk",
        _ => "another process has it mapped or locked; stop that process",
    };
    Some(format!("{} stayed cached, so this run is not cold: {why}", Bytes(stayed_bytes?)))
}
