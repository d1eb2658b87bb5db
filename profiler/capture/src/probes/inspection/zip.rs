//! Unpacks the code of an APK, an AAR, a wheel or any other zip.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::DeflateDecoder;
use memmap2::Mmap;
use rawzip::{CompressionMethod, ZipArchive};

use super::code_set::{CodeFile, Script};

/// Far more than any app's code, and less than a zip bomb's.
const MAX_UNPACKED_BYTES: u64 = 8 << 30;
const SCRIPT_SUFFIXES: [&str; 4] = [".py", ".dex", ".js", ".bundle"];
const DAMAGED: &str = "it is cut off or damaged; download or build it again";

/// Returns its 64-bit libraries and its scripts, which it puts below `folder`.
pub fn unpack(file: &File, folder: &Path) -> Result<(Vec<CodeFile>, Vec<Script>)> {
    // SAFETY: a zip that is rewritten meanwhile ends this command, which changes nothing.
    let bytes = unsafe { Mmap::map(file) }?;
    let archive = ZipArchive::from_slice(&*bytes).ok().context(DAMAGED)?;
    let (mut libraries, mut scripts, mut names) = (Vec::new(), Vec::new(), Vec::new());
    let (mut room, mut has_32_bit_code) = (MAX_UNPACKED_BYTES, false);
    for (number, entry) in archive.entries().enumerate() {
        let entry = entry.ok().context(DAMAGED)?;
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        // The rest of the name is not used, so no entry can lead out of the folder.
        let file_name = name.rsplit('/').next().unwrap_or_default();
        let is_library = file_name.ends_with(".so") || file_name.contains(".so.");
        if !is_library && !SCRIPT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
            names.push(name);
            continue;
        }
        let stored = archive.get_entry(entry.wayfinder()).ok().context(DAMAGED)?;
        let reader: Box<dyn Read> = match entry.compression_method() {
            CompressionMethod::STORE => Box::new(stored.data()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored.data())),
            _ => bail!("{name:?} is not compressed with deflate; unpack it, and name the library"),
        };
        let size = entry.uncompressed_size_hint();
        room = room.checked_sub(size).context("its code is too large; name one library of it")?;
        let path = folder.join(number.to_string()).join(file_name);
        let mut copy = fs::create_dir(folder.join(number.to_string()))
            .and_then(|()| File::create(&path))
            .with_context(|| format!("cannot unpack {name:?}"))?;
        match io::copy(&mut stored.verifying_reader(reader.take(size)), &mut copy) {
            Err(error) if error.raw_os_error().is_some() => {
                bail!("cannot unpack {name:?}: {error}; set TMPDIR to a folder with more room")
            }
            copied => ensure!(copied.is_ok_and(|copied| copied == size), "{name:?}: {DAMAGED}"),
        }
        if is_library {
            let mut head = [0; 5];
            has_32_bit_code |=
                File::open(&path)?.read_exact(&mut head).is_ok() && head == *super::ELF_32;
            libraries.extend(CodeFile::open(path, name).filter(|file| file.arch().is_some()));
        } else {
            scripts.push(Script { name, path });
        }
    }
    ensure!(!libraries.is_empty(), why_no_library(&names, has_32_bit_code));
    Ok((libraries, scripts))
}

fn why_no_library(other_names: &[String], has_32_bit_code: bool) -> &'static str {
    let has = |suffix| other_names.iter().any(|name| name.ends_with(suffix));
    if has_32_bit_code {
        super::ONLY_32_BITS
    } else if has(".apk") {
        "it holds other APKs; unpack it, and name the one with arm64 in its name"
    } else if has(".a") {
        super::STATIC_LIBRARY
    } else {
        "it has no library for arm64 or x86-64; of an app that is split, name \
         split_config.arm64_v8a.apk, which `adb shell pm path PACKAGE` lists"
    }
}
