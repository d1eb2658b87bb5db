//! Reads model headers around the page cache, so that looking at a file does not warm it.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use faultscope_weights::{Error, Format, read_tensors};
use memmap2::MmapMut;

use crate::trace::Tensor;

const SNIFF_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 512 << 10;

/// Formats with no mark of their own. Such a file is a model if it is large enough to hold one.
const MODEL_SUFFIXES: [&str; 17] = [
    "gguf",
    "safetensors",
    "onnx",
    "onnx_data",
    "ort",
    "tflite",
    "litertlm",
    "task",
    "pte",
    "ptd",
    "pt",
    "pth",
    "ckpt",
    "engine",
    "plan",
    "mnn",
    "dlc",
];
const MIN_SUFFIXED_BYTES: u64 = 1 << 20;

/// Whether `path`, which the user knows as `name`, holds a model.
pub fn is_model(path: &Path, name: &Path) -> bool {
    let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
        return false;
    };
    let suffix = name.extension().unwrap_or_default().to_ascii_lowercase();
    if metadata.len() >= MIN_SUFFIXED_BYTES && MODEL_SUFFIXES.iter().any(|known| suffix == *known) {
        return true;
    }
    // Files of /proc and /sys have no blocks, and reading one can have effects.
    metadata.blocks() > 0 && sniff(path).is_some()
}

/// The format's name and the tensor table; an unknown format has an empty one.
pub fn read(file: &File, size: u64) -> (Option<&'static str>, Result<Vec<Tensor>, Error>) {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let Some(format) = sniff(path.as_ref()) else { return (None, Ok(Vec::new())) };
    let tensors = Uncached::open(path.as_ref(), BUFFER_BYTES)
        .map_err(Error::from)
        .and_then(|reader| read_tensors(reader, format, size));
    let stored = |tensor: faultscope_weights::Tensor| Tensor {
        name: tensor.name,
        offset: tensor.offset,
        size: tensor.size,
        dtype: tensor.dtype,
        shape: tensor.shape,
        layer: tensor.layer,
    };
    (Some(format.name()), tensors.map(|tensors| tensors.into_iter().map(stored).collect()))
}

fn sniff(path: &Path) -> Option<Format> {
    let mut head = Vec::new();
    Uncached::open(path, SNIFF_BYTES).ok()?.take(SNIFF_BYTES as u64).read_to_end(&mut head).ok()?;
    Format::sniff(&head)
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
        // The target may have put a FIFO in the file's place since it was looked at.
        let open =
            |flags| OpenOptions::new().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path);
        let file = open(libc::O_DIRECT).or_else(|_| open(0))?;
        super::cache::forbid_readahead(&file);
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
