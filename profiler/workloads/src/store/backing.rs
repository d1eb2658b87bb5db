//! The ways of getting a file into memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, Mmap, MmapMut, MmapOptions};

use crate::args::{Access, Advise, Load};

/// Direct reads must cover whole blocks, and no device's are larger than this.
const BLOCK_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 8 << 20;

/// A file's bytes, in a mapping of the file or in anonymous memory.
pub struct Backing {
    memory: Mmap,
    size: usize,
}

impl Backing {
    pub fn open(path: &Path, Access { load, advise }: Access) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() > 0, "the file is empty; download it again");
        let size = usize::try_from(metadata.len())?;
        let memory = match load {
            Load::Mmap | Load::Populate | Load::Mlock => map(&File::open(path)?, load, advise)?,
            Load::Read => copy(File::open(path)?, size, advise)?,
            Load::Direct => open_direct(path)
                .and_then(|file| copy(file, size, advise))
                .context("direct I/O failed; where the filesystem lacks it, use --load read")?,
        };
        let size = size.min(memory.len());
        Ok(Self { memory, size })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[..self.size]
    }
}

fn map(file: &File, load: Load, advise: Advise) -> Result<Mmap> {
    let mut options = MmapOptions::new();
    if load == Load::Populate {
        options.populate();
    }
    // SAFETY: like every engine that maps its model, this relies on nobody changing the file
    // during the run. The mapping is read-only, and its bytes are only taken as numbers.
    let memory = unsafe { options.map(file) }?;
    match advise {
        Advise::Normal => {}
        Advise::Sequential => memory.advise(Advice::Sequential)?,
        Advise::Random => memory.advise(Advice::Random)?,
    }
    if load == Load::Mlock {
        memory.lock().context("mlock failed; raise `ulimit -l`, or use --load populate")?;
    }
    Ok(memory)
}

fn copy(mut file: File, size: usize, advise: Advise) -> io::Result<Mmap> {
    advise_reads(&file, advise);
    // A mapping, unlike a `Vec`, is aligned as direct reads need.
    let mut memory = MmapMut::map_anon(size.next_multiple_of(BLOCK_BYTES))?;
    let mut filled = 0;
    while filled < size {
        let end = memory.len().min(filled + READ_BYTES);
        match file.read(&mut memory[filled..end]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    memory.make_read_only()
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn open_direct(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path)
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn advise_reads(file: &File, advise: Advise) {
    use std::os::fd::AsRawFd;
    let advice = match advise {
        Advise::Normal => return,
        Advise::Sequential => libc::POSIX_FADV_SEQUENTIAL,
        Advise::Random => libc::POSIX_FADV_RANDOM,
    };
    // SAFETY: the call takes no pointer, and the descriptor is open.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, advice) };
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn open_direct(_: &Path) -> io::Result<File> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "O_DIRECT needs Linux"))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn advise_reads(_: &File, _: Advise) {}
