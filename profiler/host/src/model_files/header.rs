//! Reads model headers with O_DIRECT, so that inspecting a file does not warm the page cache.

use std::{
    fs::{File, Metadata, OpenOptions},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use faultscope_sys::cache;
use faultscope_trace::{MIN_GUESSED_BYTES, Tensor};
use faultscope_weights::{
    DataFile, Error, Format, Shape, gguf, is_named_as_model, name_after_file, read_tensors,
};
use memmap2::MmapMut;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

const SNIFF_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 512 << 10;
/// For formats whose tables lie scattered among their weights.
const SEEKING_BUFFER_BYTES: usize = 16 << 10;
/// Looking beside every small file for an ONNX model would slow a program's start.
const MIN_DATA_FILE_BYTES: u64 = 1 << 20;

/// The format's name and the tensors; an unknown format has none.
pub type Table = (Option<&'static str>, Result<Vec<Tensor>, Error>);

/// Whether `path`, which the user knows as `name`, holds a model.
pub fn is_model(path: &Path, name: &Path) -> bool {
    let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) else { return false };
    let size = metadata.len();
    let is_data_file = || size >= MIN_DATA_FILE_BYTES && data_file(name).is_some();
    // Files of /proc and /sys have no blocks, and reading one can have effects.
    is_named_as_model(name, size)
        || metadata.blocks() > 0 && (detect(path, size).is_some() || is_data_file())
}

/// Whether a file in no known model format is still worth watching: it is large, is on a disk, and
/// is not text, code, an archive, a database or any other known type. A file opened for writing
/// counts only if it is mapped. `link` is its symlink in /proc, whose mode says how it was opened.
pub fn may_hold_weights(link: &Path, is_mapped: bool) -> bool {
    let is_read_only = || link.symlink_metadata().is_ok_and(|own| own.mode() & libc::S_IWUSR == 0);
    // Files of /proc and /sys have no blocks, and reading one can have effects.
    let is_large = link
        .metadata()
        .is_ok_and(|file| file.len() >= MIN_GUESSED_BYTES && (is_mapped || file.blocks() > 0));
    let mut head = [0; SNIFF_BYTES];
    is_large
        && (is_mapped || is_read_only())
        && statfs(link).is_ok_and(|own| own.filesystem_type() != TMPFS_MAGIC && own.blocks() > 0)
        && Uncached::open(link, SNIFF_BYTES).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        && infer::get(&head).is_none()
}

/// `name` is the file's path. For an ONNX data file, the table is in a model beside that path.
pub fn read(file: &File, size: u64, name: &Path) -> Table {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let Some(format) = detect(path.as_ref(), size) else {
        return data_file(name).map_or((None, Ok(Vec::new())), |data| of_data_file(data, size));
    };
    let is_contiguous = matches!(format, Format::Gguf | Format::Safetensors);
    let buffer_bytes = if is_contiguous { BUFFER_BYTES } else { SEEKING_BUFFER_BYTES };
    let mut tensors = Uncached::open(path.as_ref(), buffer_bytes)
        .map_err(Error::from)
        .and_then(|reader| read_tensors(reader, format, size));
    if format == Format::Cactus {
        tensors.iter_mut().flatten().for_each(|tensor| name_after_file(tensor, name));
    }
    (Some(format.name()), tensors)
}

/// `None` for any format but GGUF, which alone has the model's dimensions in its header.
pub fn shape_of(file: &File, size: u64) -> Option<Shape> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    gguf::read_shape(open_for_seeking(path.as_ref()).ok()?, size).ok()
}

pub fn of_data_file(data: DataFile, size: u64) -> Table {
    (Some(DataFile::FORMAT), data.tensors(size))
}

/// The data files that `path` names, if it is an ONNX model.
pub fn data_files(path: &Path) -> impl Iterator<Item = DataFile> {
    let size = path.metadata().ok().filter(Metadata::is_file).map(|metadata| metadata.len());
    let size = size.filter(|&size| detect(path, size) == Some(Format::Onnx));
    let files =
        size.and_then(|size| DataFile::of_model(path, open_for_seeking(path).ok()?, size).ok());
    files.into_iter().flatten()
}

fn data_file(path: &Path) -> Option<DataFile> {
    DataFile::beside(path, open_for_seeking)
}

fn detect(path: &Path, size: u64) -> Option<Format> {
    Format::detect(Uncached::open(path, SNIFF_BYTES).ok()?, size)
}

fn open_for_seeking(path: &Path) -> io::Result<Uncached> {
    Uncached::open(path, SEEKING_BUFFER_BYTES)
}

/// A buffered reader that uses O_DIRECT where the filesystem has it.
struct Uncached {
    file: File,
    /// A mapping, because direct reads need aligned memory.
    buffer: MmapMut,
    /// The part of the file that is in the buffer.
    buffered: std::ops::Range<u64>,
    position: u64,
}

impl Uncached {
    fn open(path: &Path, buffer_bytes: usize) -> io::Result<Self> {
        // O_NONBLOCK: the target may have replaced the file with a FIFO since it was checked.
        let open =
            |flags| OpenOptions::new().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path);
        let file = open(libc::O_DIRECT).or_else(|_| open(0))?;
        cache::forbid_readahead(&file);
        let buffer = MmapMut::map_anon(buffer_bytes.max(procfs::page_size() as usize))?;
        Ok(Self { file, buffer, buffered: 0..0, position: 0 })
    }
}

impl Read for Uncached {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.buffered.contains(&self.position) {
            let start = self.position - self.position % self.buffer.len() as u64;
            self.buffered = start..start + self.file.read_at(&mut self.buffer, start)? as u64;
        }
        let filled = &self.buffer[..(self.buffered.end - self.buffered.start) as usize];
        let mut rest = filled.get((self.position - self.buffered.start) as usize..).unwrap_or(&[]);
        let copied = rest.read(out)?;
        self.position += copied as u64;
        Ok(copied)
    }
}

impl Seek for Uncached {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.metadata()?.len().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
