//! Which of a capture's files go into the trace, and what a local copy adds to them.

use std::{
    cmp::Reverse,
    fs::File,
    io::BufReader,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use faultscope_text::units::Bytes;
use faultscope_trace::{Fact, FileId, ModelFile};
use faultscope_weights::{DataFile, Format, name_after_file, read_tensors};

use super::{Capture, Inode, capture::SeenFile, identity::Device, survey::Survey};

const SUGGESTED_FILES: usize = 3;

pub struct Choice {
    pub inode: Inode,
    copy: Option<LocalCopy>,
}

struct LocalCopy {
    file: ModelFile,
    device: Device,
    bad_header: Option<String>,
}

/// A file that goes into the trace.
pub struct Picked<'a> {
    /// The file's index in the capture, or `None` when the capture has no event for it.
    pub seen: Option<u32>,
    inode: Inode,
    copy: Option<&'a LocalCopy>,
}

impl Choice {
    /// Pairs inodes with models, in order. A model without an inode is matched by its own.
    pub fn list(inodes: &[Inode], models: &[PathBuf]) -> Result<Vec<Self>> {
        let mut choices = Vec::new();
        for (index, path) in models.iter().enumerate() {
            let (local_inode, copy) =
                read_copy(path).with_context(|| format!("--model {}", path.display()))?;
            choices
                .push(Self { inode: *inodes.get(index).unwrap_or(&local_inode), copy: Some(copy) });
        }
        choices.extend(inodes.iter().skip(models.len()).map(|&inode| Self { inode, copy: None }));
        Ok(choices)
    }
}

fn read_copy(path: &Path) -> Result<(Inode, LocalCopy)> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file; name the model file");
    let open = |path: &Path| File::open(path).map(BufReader::new);
    let (mut reader, size_bytes) = (open(path)?, metadata.len());
    let (format, mut tensors) = match Format::detect(&mut reader, size_bytes) {
        Some(format) => (Some(format.name()), read_tensors(reader, format, size_bytes)),
        None => DataFile::beside(path, open).map_or((None, Ok(Vec::new())), |data| {
            (Some(DataFile::FORMAT), data.tensors(size_bytes))
        }),
    };
    if format == Some(Format::Cactus.name()) {
        tensors.iter_mut().flatten().for_each(|tensor| name_after_file(tensor, path));
    }
    let bad_header = tensors.as_ref().err().map(ToString::to_string);
    let file = ModelFile {
        path: path.display().to_string(),
        size_bytes,
        format: format.map(str::to_owned),
        tensors: tensors.unwrap_or_default(),
        ..ModelFile::default()
    };
    let copy = LocalCopy { file, device: Device::from_stat(metadata.dev()), bad_header };
    // Match any device: on overlayfs, btrfs and FUSE, events name a different one than `stat` does.
    Ok((Inode { device: None, number: metadata.ino() }, copy))
}

/// Returns the chosen files in the order given. Without a choice it returns every file, most loaded
/// first.
pub fn pick<'a>(capture: &mut Capture, choices: &'a [Choice]) -> Result<Vec<Picked<'a>>> {
    let mut seen: Vec<(u32, &SeenFile)> = (0..).zip(&capture.files).collect();
    seen.sort_by_key(|(_, file)| (Reverse(file.inserted_pages), file.inode));
    let every = seen.iter().map(|&(index, file)| (Some(index), file.inode));
    if choices.is_empty() {
        return Ok(every.map(|(seen, inode)| Picked { seen, inode, copy: None }).collect());
    }
    let mut picked: Vec<Picked> = Vec::new();
    for Choice { inode, copy } in choices {
        let mut found: Vec<_> = every.clone().filter(|(_, seen)| inode.covers(seen)).collect();
        if let (Some(copy), [(_, first), (_, second), ..]) = (copy, &found[..]) {
            let clash = format!(
                "both {first} and {second} could be {}; give one of them with --inode",
                copy.file.path
            );
            found.retain(|(_, seen)| seen.device == Some(copy.device));
            ensure!(found.len() == 1, clash);
        }
        if found.is_empty() {
            capture.warnings.push(format!(
                "inode {inode} has no event: it stayed cached, was not used, or is another number"
            ));
            found.push((None, *inode));
        }
        found.retain(|(_, inode)| picked.iter().all(|file| file.inode != *inode));
        let copy = copy.as_ref();
        picked.extend(found.into_iter().map(|(seen, inode)| Picked { seen, inode, copy }));
    }
    if picked.iter().all(|file| file.seen.is_none()) {
        let list = |inodes: Vec<Inode>| inodes.iter().map(Inode::to_string).collect::<Vec<_>>();
        bail!(
            "it has no page-cache events for inode {}; those that loaded most are {}. Give the \
             device's inode in hexadecimal with --inode, beside --model if that is a copy",
            list(picked.iter().map(|file| file.inode).collect()).join(" or "),
            list(every.map(|(_, inode)| inode).take(SUGGESTED_FILES).collect()).join(", ")
        );
    }
    Ok(picked)
}

impl Picked<'_> {
    pub fn facts(&self, id: FileId, survey: &Survey) -> Vec<Fact> {
        let last = self.seen.and_then(|index| survey.last_folios.get(&index)).unwrap_or(&(0..0));
        let Some(LocalCopy { file, bad_header, .. }) = self.copy else {
            let path = format!("inode {}", self.inode);
            let file = ModelFile { id, path, size_bytes: last.end, ..ModelFile::default() };
            return vec![Fact::File(file), Fact::Unsized { file: id }];
        };
        let bad_header = bad_header.as_ref().map(|error| {
            format!("{error}, so it is reported by offset range; check that the file is whole")
        });
        let too_short = (last.end > 0 && last.start >= file.size_bytes).then(|| {
            format!(
                "events up to {} lie past its end and are left out; check that it is a copy of \
                 inode {}",
                Bytes(last.end),
                self.inode
            )
        });
        let warning = |text| Fact::Warning { message: format!("{}: {text}", file.path) };
        let warnings = bad_header.into_iter().chain(too_short).map(warning);
        [Fact::File(ModelFile { id, ..file.clone() })].into_iter().chain(warnings).collect()
    }
}
