//! The model files that a recording watches, and their place in the page cache.

mod discovery;
mod identity;
mod warnings;

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use faultscope_engines::Engines;
use faultscope_host::model_files::{shape_of, tensors_of};
use faultscope_sys::{
    cache,
    stat::{StatKey, stat_key},
};
use faultscope_text::units::Bytes;
use faultscope_trace::{Extent, Fact, FileId, ModelFile, Shape, Signal};
use nix::unistd::{Whence, lseek};

use self::{discovery::Discovery, warnings::FileWarnings};
use super::{
    backend::{Backend, CacheKey, LEAST_NOTABLE_BYTES, MAX_FILES},
    files::{OptionFiles, WrittenFiles},
    recorder::Recorder,
};

/// A program that opens many large files is not loading a model.
const MAX_GUESSES: usize = 8;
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
    /// For a file that is watched on a guess, how much of it has been read.
    guess_read_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Models {
    models: Vec<Model>,
    ids: HashMap<StatKey, FileId>,
    pub discovery: Discovery,
    evict: bool,
    /// A live view shows cached pages, and cannot wait to see whether a file is used as a model.
    is_live: bool,
    warnings: FileWarnings,
    pub written: WrittenFiles,
    pub option_files: OptionFiles,
    /// Those of which a read has failed.
    pub unreadable: HashSet<FileId>,
}

impl Models {
    pub fn new(discover: bool, evict: bool, engines: Engines) -> Self {
        let discovery = Discovery { is_on: discover, engines, ..Discovery::default() };
        Self { discovery, evict, ..Self::default() }
    }

    pub fn for_live_view(self) -> Self {
        Self { is_live: true, ..self }
    }

    pub fn ids(&self) -> std::ops::Range<FileId> {
        0..self.models.len() as FileId
    }

    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }

    pub fn total_bytes(&self) -> u64 {
        self.models.iter().map(|model| model.metadata.len()).sum()
    }

    /// The size of the smallest file that holds a notable part of the weights.
    pub fn smallest_bytes(&self) -> u64 {
        let (sizes, least) =
            (self.models.iter().map(|model| model.metadata.len()), self.total_bytes() / 16);
        sizes.filter(|&bytes| bytes >= least).min().unwrap_or(least)
    }

    /// Like [`Self::recognise`], but finds no new model.
    pub fn known(&self, link: &Path) -> Option<FileId> {
        self.ids.get(&stat_key(&fs::metadata(link).ok()?)).copied()
    }

    /// The model that `link`, an entry of process `pid` under /proc, leads to.
    pub fn recognise(
        &mut self,
        link: &Path,
        is_mapped: bool,
        pid: u32,
        backend: &mut dyn Backend,
        recorder: &mut Recorder,
    ) -> Option<FileId> {
        let metadata = fs::metadata(link).ok().filter(Metadata::is_file)?;
        let key = stat_key(&metadata);
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        }
        let guesses = self.ids().filter(|&id| self.is_guessed(id)).count();
        let may_guess = !self.is_live && guesses < MAX_GUESSES;
        let (path, is_guess) = self.discovery.examine(link, &metadata, is_mapped, may_guess)?;
        let id = self.add(File::open(link).ok()?, path, pid, backend, recorder);
        if is_guess {
            self.models[id? as usize].guess_read_bytes = Some(0);
            recorder.fact(Fact::Guessed { file: id? });
        } else {
            self.add_small_data_files(backend, recorder);
        }
        id
    }

    pub fn is_guessed(&self, id: FileId) -> bool {
        self.models[id as usize].guess_read_bytes.is_some()
    }

    pub fn note_read(&mut self, Extent { file, length, .. }: Extent, recorder: &mut Recorder) {
        let Model { metadata, guess_read_bytes: Some(read), .. } = &mut self.models[file as usize]
        else {
            return;
        };
        let (before, nearly_all) = (*read, metadata.len() / 10 * 9);
        *read += length;
        if before < nearly_all && nearly_all <= *read {
            recorder.fact(Fact::ReadWhole { file });
        }
    }

    /// The kernel programs report the opening of a small file only if it is already watched. Half
    /// of the slots are left for large files.
    fn add_small_data_files(&mut self, backend: &mut dyn Backend, recorder: &mut Recorder) {
        let room = (MAX_FILES / 2).saturating_sub(self.models.len());
        for path in
            self.discovery.data_files.smaller_than(LEAST_NOTABLE_BYTES).into_iter().take(room)
        {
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
        let (format, tensors) = self.discovery.data_files.read_table(&file, size_bytes, &path);
        let tensors = tensors.unwrap_or_else(|error| {
            let text = format!(
                ": {error}, so it is reported by offset range; check that the file is whole"
            );
            self.warnings.give(&path, &text, recorder);
            Vec::new()
        });
        let shape = shape_of(&file, size_bytes).filter(|shape| *shape != Shape::default());
        if self.evict {
            cache::evict(&file);
        }
        let identity = identity::find(&file, &metadata, pid, backend.page_cache_events());
        let cached_bytes = cache::cached_bytes(&file);
        if self.evict {
            let stayed = cached_bytes.filter(|&bytes| bytes > size_bytes / 100);
            let warning = why_not_cold(identity.filesystem.as_deref().unwrap_or_default(), stayed);
            if let Some(warning) = warning {
                self.warnings.give(&path, &format!(": {warning}"), recorder);
            }
        }
        if backend.page_cache_events().is_some() {
            self.check_identity(&path, identity.key, recorder);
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
        shape.into_iter().for_each(|shape| recorder.fact(Fact::Shape { file: id, shape }));
        if let Some(pages) = self.is_live.then(|| cache::cached_runs(&file)).flatten() {
            recorder.fact(Fact::Cached { file: id, pages });
        }
        self.ids.insert(stat_key(&metadata), id);
        self.models.push(Model {
            file,
            metadata,
            path,
            cache_key: identity.key,
            guess_read_bytes: None,
        });
        Some(id)
    }

    /// Called at the end. It checks the open file, since its path may now name another.
    pub fn record_changes(&mut self, recorder: &mut Recorder) {
        for (id, model) in self.ids().zip(&self.models) {
            let Model { file, metadata: before, path, guess_read_bytes, .. } = model;
            let Ok(now) = file.metadata() else { continue };
            // A cache of packed weights is mapped, and so found, before it is filled.
            let size_bytes =
                if guess_read_bytes.is_some() { data_end(file, &now) } else { now.len() };
            if now.len() > before.len() || size_bytes < now.len() {
                let tensors = tensors_of(file, size_bytes, path);
                recorder.fact(Fact::Resized { file: id, size_bytes, tensors });
            }
            if let Some(written) = self.written.filled(&now, path) {
                recorder.fact(Fact::Written(written));
            }
            let change = if guess_read_bytes.is_some() {
                continue;
            } else if now.len() != before.len() {
                let effect = match now.len() > before.len() {
                    true => "loads include the writes",
                    false => "tensors and evictions may be wrong",
                };
                let (from, to) = (Bytes(before.len()), Bytes(now.len()));
                format!("went from {from} to {to} during the run, so its {effect}")
            } else if now.modified().ok() != before.modified().ok() {
                "was written to during the run, so its loads include the writes".to_owned()
            } else if now.nlink() == 0 && before.nlink() > 0 {
                "was deleted or replaced during the run; its figures are those of the old file"
                    .to_owned()
            } else {
                continue;
            };
            self.warnings.give(path, &format!(" {change}"), recorder);
        }
    }

    fn check_identity(&mut self, path: &Path, key: CacheKey, recorder: &mut Recorder) {
        if key.device.is_none() {
            let text = ": the file behind it could not be identified, so its loads and evictions \
                        are matched by inode number alone and may be wrong";
            self.warnings.give(path, text, recorder);
        }
        if let Some(twin) = self.models.iter().find(|model| model.cache_key == key) {
            let text = format!(
                ": the kernel gives it the same identity as {}, which is charged with the \
                 loads and evictions of both",
                twin.path.display()
            );
            self.warnings.give(path, &text, recorder);
        }
    }
}

/// Where the file's data ends. An engine may size its cache to 1 GiB and fill only the start.
fn data_end(file: &File, metadata: &Metadata) -> u64 {
    let mut end = 0;
    while let Ok(next) =
        lseek(file, end, Whence::SeekData).and_then(|at| lseek(file, at, Whence::SeekHole))
    {
        end = next;
    }
    if end == 0 { metadata.len() } else { end as u64 }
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
