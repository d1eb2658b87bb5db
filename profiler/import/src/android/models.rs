//! Which of the files in a capture are an app's models. A capture names files only by inode, and
//! the shell may not look into the app's private folder.

use std::{
    cmp::Reverse, collections::HashSet, os::unix::fs::MetadataExt, path::PathBuf, process::Command,
};

use anyhow::{Context, Result, ensure};
use faultscope_host::model_files;
use faultscope_text::units::Bytes;

use crate::{Capture, Choice, Inode, folios, identity::Device, record::Item};

/// An unreadable file is taken for a model only from this size: apps load almost as much code.
const MIN_GUESSED_BYTES: u64 = 32 << 20;
/// An unreadable file is left out if the app loaded this many times more of another file.
const MAX_RATIO: u64 = 4;
const FOLDER_DEPTH: usize = 5;
const SYSTEM_FOLDERS: [&str; 5] = ["/system", "/system_ext", "/vendor", "/product", "/odm"];

/// The files that the shell can read.
pub struct Readable {
    /// The files named by `--model`, each of which may be a copy.
    given: Vec<PathBuf>,
    found: Vec<PathBuf>,
    /// The APKs that hold no model, and the libraries and compiled code that lie beside them.
    code: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Found {
    pub choices: Vec<Choice>,
    /// A warning for each file that cannot be read, and is only assumed to be a model.
    pub guesses: Vec<String>,
}

pub fn readable(app: &str, given: &[PathBuf]) -> Result<Readable> {
    let listed = Command::new("pm").args(["path", app]).output().context("cannot run pm")?;
    let listed = String::from_utf8_lossy(&listed.stdout);
    let apks = listed.lines().filter_map(|line| line.trim().strip_prefix("package:"));
    let (mut found, mut code): (Vec<_>, Vec<_>) =
        apks.map(PathBuf::from).partition(|apk| model_files::is_model(apk, apk));
    ensure!(
        found.len() + code.len() > 0,
        "{app} is not installed; `pm list packages` lists what is"
    );
    if let Some(installed) = code.iter().chain(&found).find_map(|apk| apk.parent()) {
        // Both have a folder per architecture. A GPU back end's library can be as big as a model.
        let folders = ["lib", "oat"].map(|name| installed.join(name));
        code.extend(folders.into_iter().flat_map(entries).flat_map(entries));
    }
    for folder in [
        format!("/sdcard/Android/data/{app}"),
        format!("/sdcard/Android/media/{app}"),
        "/sdcard/Download".to_owned(),
        "/data/local/tmp".to_owned(),
    ] {
        found.extend(model_files::in_folder(folder.as_ref(), FOLDER_DEPTH, &Default::default()));
    }
    Ok(Readable { given: model_files::expand_named(given, &Default::default())?, found, code })
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `capture` holds every file, and `threads` are the app's.
pub fn choose(capture: &mut Capture, threads: &HashSet<u32>, readable: &Readable) -> Result<Found> {
    let loaded = loaded_by(capture, threads)?;
    let is_file =
        |path: &PathBuf, inode: Inode| path.metadata().is_ok_and(|own| own.ino() == inode.number);
    let mut copies =
        readable.given.iter().filter(|path| !loaded.iter().any(|&(inode, _)| is_file(path, inode)));
    let least_bytes = MIN_GUESSED_BYTES.max(loaded.first().map_or(0, |most| most.1 / MAX_RATIO));
    let (mut found, system) = (Found::default(), system_partitions());
    for &(inode, bytes) in &loaded {
        let mut path =
            readable.given.iter().chain(&readable.found).find(|path| is_file(path, inode));
        if path.is_none() {
            let is_code = readable.code.iter().any(|code| is_file(code, inode))
                || inode.device.is_some_and(|device| system.contains(&device));
            if bytes < least_bytes || is_code {
                continue;
            }
            path = copies.next();
            let what = path.map_or("a model".to_owned(), |copy| copy.display().to_string());
            let mut warning = format!(
                "inode {inode} cannot be read, and is taken for {what} because it is among the \
                 files that the app loaded most of"
            );
            if path.is_none() {
                warning += &format!(
                    "; for its tensors, import Perfetto's capture with --inode {inode} and a copy \
                     as --model"
                );
            }
            found.guesses.push(warning);
        }
        found.choices.extend(Choice::list(&[inode], path.cloned().as_slice())?);
    }
    ensure!(
        !found.choices.is_empty(),
        "no model is among the files that the app loaded from storage. A cached one cannot be seen \
         without root, so record its first load since the phone started. A private file counts from \
         {}; for a smaller one, import the capture with --inode",
        Bytes(MIN_GUESSED_BYTES)
    );
    Ok(found)
}

/// These hold no app's private file, but a GPU driver's compiler there can be as large as a model.
fn system_partitions() -> Vec<Device> {
    let device = |folder: PathBuf| Some(Device::from_stat(folder.metadata().ok()?.dev()));
    let folders = SYSTEM_FOLDERS.map(PathBuf::from).into_iter().chain(entries("/apex".into()));
    let data = device("/data".into());
    folders.filter_map(device).filter(|&own| Some(own) != data).collect()
}

/// The bytes that these threads loaded of each file, largest first.
fn loaded_by(capture: &mut Capture, threads: &HashSet<u32>) -> Result<Vec<(Inode, u64)>> {
    folios::infer_orders(capture, procfs::page_size())?;
    let mut loaded = Vec::from_iter(capture.files.iter().map(|file| (file.inode, 0)));
    capture.records.for_each(|record| {
        if let Item::Folio(file, folio) = record.item
            && !folio.evicted
            && threads.contains(&record.tid)
        {
            loaded[file as usize].1 += procfs::page_size() << folio.order.unwrap_or(0);
        }
        Ok(())
    })?;
    loaded.retain(|&(_, bytes)| bytes > 0);
    loaded.sort_by_key(|&(_, bytes)| Reverse(bytes));
    Ok(loaded)
}
