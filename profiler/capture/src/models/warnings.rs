//! Warnings about model files, given once for a set of files, which may number hundreds.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::recorder::Recorder;

/// The sets that have been warned of, each with the warning's last words, which tell its kind.
#[derive(Default)]
pub struct FileWarnings(HashSet<(PathBuf, String)>);

impl FileWarnings {
    /// `text` follows the file's path.
    pub fn give(&mut self, path: &Path, text: &str, recorder: &mut Recorder) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(set) = faultscope_weights::set_of(&name) else {
            return recorder.warn(format!("{}{text}", path.display()));
        };
        let kind = text.rsplit(' ').take(3).collect();
        if self.0.insert((path.with_file_name(set), kind)) {
            let path = path.display();
            recorder.warn(format!("{path}{text} (of the {set} there, only the first is named)"));
        }
    }
}
