//! The ELF file behind a mapping of code. Android maps an app's libraries from inside its APK.

use std::{fs::File, ops::Range};

use memmap2::{Advice, Mmap, MmapOptions};
use rawzip::{CompressionMethod, ZipArchive};

pub struct ElfImage {
    pub bytes: Mmap,
    /// Its offset in the file.
    pub start: u64,
    /// Its name in the zip, if it is in one.
    pub entry: Option<String>,
}

impl ElfImage {
    /// `offset` is that of a mapping of `file`.
    pub fn around(file: &File, offset: u64) -> Option<Self> {
        // SAFETY: the file is not rewritten while mapped, since that would crash the target too.
        let map = |options: &MmapOptions| unsafe { options.map(file) }.ok();
        let whole = map(&MmapOptions::new())?;
        if !whole.starts_with(b"PK\x03\x04") {
            return Some(Self { bytes: whole, start: 0, entry: None });
        }
        // The zip may hold a model too, which readahead around the directory must not load.
        let _ = whole.advise(Advice::Random);
        let (name, Range { start, end }) = library_around(&whole, offset)?;
        let bytes = map(MmapOptions::new().offset(start).len((end - start) as usize))?;
        Some(Self { bytes, start, entry: Some(name) })
    }
}

fn library_around(zip: &[u8], offset: u64) -> Option<(String, Range<u64>)> {
    let archive = ZipArchive::from_slice(zip).ok()?;
    let mut stored = archive.entries().map_while(Result::ok).filter(|entry| {
        entry.compression_method() == CompressionMethod::STORE
            && entry.file_path().as_bytes().ends_with(b".so")
    });
    stored.find_map(|entry| {
        let (start, end) = archive.get_entry(entry.wayfinder()).ok()?.compressed_data_range();
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        ((start..end).contains(&offset) && end <= zip.len() as u64).then_some((name, start..end))
    })
}
