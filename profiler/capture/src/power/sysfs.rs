//! Small files of one value. Each read opens the file again, since a sensor can go away.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

pub fn number(path: impl AsRef<Path>) -> Option<f64> {
    text(path)?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The entries of `folder` whose names begin with `prefix`, sorted.
pub fn entries(folder: impl AsRef<Path>, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths = Vec::from_iter(named.map(|entry| entry.path()));
    paths.sort();
    paths
}
