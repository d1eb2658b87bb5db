//! Files written by their formats' own packages, and zips of them.
//! Their weights are generated: each array counts up from a start that its script chose.

mod damage;
mod tables;
mod zips;

use std::io::Cursor;
use std::path::{Path, PathBuf};

use faultscope_weights::{Format, Tensor, read_tensors};

/// `cargo xtask format-fixtures` writes these files.
const PROGRAM: &[u8] = include_bytes!("../generated/counting.pte");
const PROGRAM_DATA: &[u8] = include_bytes!("../generated/counting.ptd");
const SAVED_BY_PYTORCH: &[u8] = include_bytes!("../generated/counting.pt");
const BUNDLE: &[u8] = include_bytes!("../generated/counting.litertlm");
const PACKED: &[u8] = include_bytes!("../generated/counting.xnnpack_cache");

fn cached(name: &str) -> PathBuf {
    let cache = std::env::var("FAULTSCOPE_DEV_CACHE").expect("run this through `cargo xtask test`");
    let path = Path::new(&cache).join("models").join(name);
    assert!(path.exists(), "{} is missing; run `cargo xtask models`", path.display());
    path
}

fn contents(name: &str) -> Vec<u8> {
    std::fs::read(cached(name)).unwrap()
}

fn detect(file: &[u8]) -> Option<Format> {
    Format::detect(Cursor::new(file), file.len() as u64)
}

fn read(file: &[u8], format: Format) -> Result<Vec<Tensor>, String> {
    read_tensors(Cursor::new(file), format, file.len() as u64).map_err(|error| error.to_string())
}

#[track_caller]
fn table(file: &[u8], format: Format) -> Vec<Tensor> {
    assert_eq!(detect(file), Some(format));
    read(file, format).unwrap()
}

fn bytes_of<'a>(file: &'a [u8], tensor: &Tensor) -> &'a [u8] {
    &file[tensor.offset as usize..][..tensor.size as usize]
}
