//! ONNX data files. They have no header, so they are known by the model that names them.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use faultscope_sys::stat::{StatKey, stat_key};
use faultscope_weights::{DataFile, Format};

use super::header;

/// The data files that the models seen so far have named.
#[derive(Default)]
pub struct DataFiles(HashMap<StatKey, DataFile>);

impl DataFiles {
    pub fn contains(&self, key: &StatKey) -> bool {
        self.0.contains_key(key)
    }

    /// The data files under this size whose table has not been read, in order of name.
    pub fn smaller_than(&self, bytes: u64) -> Vec<PathBuf> {
        let paths = self.0.values().map(|data| data.path().to_owned());
        let is_small = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() < bytes);
        let mut small = Vec::from_iter(paths.filter(is_small));
        small.sort();
        small
    }

    /// Reads a file's table from its own header, or else from the model that names it.
    pub fn read_table(&mut self, file: &File, size: u64, path: &Path) -> header::Table {
        let named = file.metadata().ok().and_then(|metadata| self.0.remove(&stat_key(&metadata)));
        if let Some(data) = named {
            return header::of_data_file(data, size);
        }
        let table = header::read(file, size, path);
        if table.0 == Some(Format::Onnx.name()) {
            let existing = header::data_files(path)
                .filter_map(|data| Some((stat_key(&data.path().metadata().ok()?), data)));
            self.0.extend(existing);
        }
        table
    }
}
