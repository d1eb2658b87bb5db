//! Decides which of the files that a target uses are models, or may be.

use std::{
    collections::HashSet,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use faultscope_engines::Engines;
use faultscope_host::model_files::{DataFiles, is_model, may_hold_weights};
use faultscope_sys::stat::{StatKey, stat_key};

/// A smaller file is only a header, such as an engine uses to test its devices, unless it is one of
/// a set.
const MIN_MODEL_BYTES: u64 = 256;

#[derive(Default)]
pub struct Discovery {
    /// False when the user has named the models.
    pub is_on: bool,
    pub engines: Engines,
    pub data_files: DataFiles,
    /// The key includes size, mtime and whether the file was mapped, since a change in any of them
    /// can make it a model.
    pub examined: HashSet<(StatKey, u64, i64, i64, bool)>,
}

impl Discovery {
    /// The file's path, and whether it is only guessed to hold weights. `link` opens it.
    pub fn examine(
        &mut self,
        link: &Path,
        file: &Metadata,
        is_mapped: bool,
        may_guess: bool,
    ) -> Option<(PathBuf, bool)> {
        let key = stat_key(file);
        if !self.is_on
            || !self.examined.insert((key, file.len(), file.mtime(), file.mtime_nsec(), is_mapped))
        {
            return None;
        }
        let path = link.read_link().unwrap_or_else(|_| link.to_owned());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if file.len() < MIN_MODEL_BYTES && faultscope_weights::set_of(&name).is_none() {
            return None;
        }
        let is_sure = self.data_files.contains(&key)
            || self.engines.names_weights(&name)
            || is_model(link, &path);
        (is_sure || (may_guess && may_hold_weights(link, is_mapped))).then_some((path, !is_sure))
    }
}
