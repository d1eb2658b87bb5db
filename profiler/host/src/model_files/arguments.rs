//! The model files that can be known before the command starts.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use faultscope_engines::Engines;
use faultscope_sys::{proc, stat::stat_key};
use faultscope_text::units::{Bytes, MIN_MEMORY, SizeOrShare};

use super::{header::data_files, is_model};

/// A diffusers folder keeps its weights one level down.
const FOLDER_DEPTH: usize = 2;

/// The files that `--model` names: any file, the other parts of a split one, a folder's models.
pub fn expand_named(paths: &[PathBuf], engines: &Engines) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let metadata = path.metadata().with_context(|| format!("--model {}", path.display()))?;
        let found = if metadata.is_dir() {
            in_folder(path, FOLDER_DEPTH, engines)
        } else {
            with_parts(path)
        };
        ensure!(
            !found.is_empty(),
            "--model {}: no model file found there; name the file",
            path.display()
        );
        files.extend(found);
    }
    Ok(distinct(files))
}

/// The models among a command's arguments, given alone or as `--option=PATH`.
pub fn in_command(command: &[OsString], engines: &Engines) -> Vec<PathBuf> {
    let folder_markers = || engines.iter().flat_map(|engine| &engine.folder_files);
    let candidates = command.iter().skip(1).flat_map(|argument| {
        let value = argument.as_bytes().splitn(2, |&byte| byte == b'=').nth(1);
        [argument.as_os_str()].into_iter().chain(value.map(OsStr::from_bytes)).map(Path::new)
    });
    let found = candidates.flat_map(|path| {
        if path.is_dir() && folder_markers().any(|mark| path.join(mark).is_file()) {
            in_folder(path, FOLDER_DEPTH, engines)
        } else if holds_weights(path, engines) {
            with_parts(path)
        } else {
            Vec::new()
        }
    });
    distinct(found.collect())
}

/// The models that a running process maps.
pub fn mapped_by(pid: u32) -> Vec<PathBuf> {
    let maps = proc::memory_maps(pid).unwrap_or_default();
    let links = distinct(maps.iter().filter_map(|map| proc::mapped_file(pid, map)).collect());
    links
        .into_iter()
        .filter(|link| is_model(link, &link.read_link().unwrap_or(link.clone())))
        .collect()
}

/// `--memory-limit` in bytes. A percentage is of these models' total size.
pub fn limit_bytes(limit: SizeOrShare, models: &[PathBuf]) -> Result<u64> {
    let sizes = models.iter().filter_map(|path| path.metadata().ok()).map(|own| own.len());
    let bytes = limit.of(sizes.sum());
    ensure!(
        bytes >= MIN_MEMORY.0,
        "--memory-limit comes to {}, in which nothing can start; give at least \
         {MIN_MEMORY}, as in 512M or 80%",
        Bytes(bytes)
    );
    Ok(bytes)
}

/// `path`, the other parts of a split model, and the data files of an ONNX one.
fn with_parts(path: &Path) -> Vec<PathBuf> {
    let parts = faultscope_weights::split_siblings(path).into_iter();
    let data = data_files(path).map(|data| data.path().to_owned());
    parts.chain(data).filter(|part| part.is_file()).collect()
}

pub fn in_folder(folder: &Path, depth: usize, engines: &Engines) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    let found = entries.into_iter().flat_map(|path| match path.is_dir() {
        true if depth > 1 => in_folder(&path, depth - 1, engines),
        _ if holds_weights(&path, engines) => with_parts(&path),
        _ => Vec::new(),
    });
    found.collect()
}

fn holds_weights(path: &Path, engines: &Engines) -> bool {
    is_model(path, path) || engines.names_weights(&path.to_string_lossy())
}

fn distinct(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    files.retain(|path| path.metadata().is_ok_and(|metadata| seen.insert(stat_key(&metadata))));
    files
}
