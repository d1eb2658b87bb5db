//! External data: files of bare weights, whose table is in the model that names them.

use std::fs;
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};

use super::ModelTensors;
use crate::collector::Collector;
use crate::source::Source;
use crate::{Error, Tensor};

/// How many of a folder's entries, and of the models among them, are looked at.
const FOLDER_ENTRIES: usize = 1 << 14;
const FOLDER_MODELS: usize = 32;

/// A file that an ONNX model keeps weights in.
#[derive(Clone, Debug)]
pub struct DataFile {
    path: PathBuf,
    tensors: Collector,
}

impl DataFile {
    /// The format name that reports give these files, which have no [`Format`](crate::Format).
    pub const FORMAT: &str = "onnx-data";

    /// Lists the data files that the model at `path` names. The files need not exist.
    ///
    /// A location outside the model's folder is left out, as ONNX's own loader refuses it.
    pub fn of_model(
        path: &Path,
        mut reader: impl Read + Seek,
        file_size: u64,
    ) -> Result<Vec<Self>, Error> {
        let all = ModelTensors::in_model(&Source::new(&mut reader, file_size, "ONNX"))?;
        let is_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        let files = (all.external.into_iter())
            .filter(|(location, _)| Path::new(location).components().all(is_inside))
            .map(|(location, tensors)| Self { path: path.with_file_name(location), tensors });
        Ok(files.collect())
    }

    /// Looks for an `.onnx` model that names the file at `path`, in the same folder.
    pub fn beside<R: Read + Seek>(
        path: &Path,
        open: impl Fn(&Path) -> io::Result<R>,
    ) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        let entries = fs::read_dir(path.parent()?).ok()?.take(FOLDER_ENTRIES).flatten();
        let mut models: Vec<_> = (entries.map(|entry| entry.path()))
            .filter(|model| {
                model.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("onnx"))
            })
            .collect();
        // A data file is usually named after its model, which then goes first.
        let stem = path.file_prefix();
        models.sort_by_key(|model| (model.file_prefix() != stem, model.clone()));
        models.iter().take(FOLDER_MODELS).find_map(|model| {
            let size = model.metadata().ok().filter(fs::Metadata::is_file)?.len();
            let files = Self::of_model(model, open(model).ok()?, size).ok()?;
            files.into_iter().find(|file| file.path == path)
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Lists this file's tensors, as [`read_tensors`](crate::read_tensors) does for a model.
    pub fn tensors(self, file_size: u64) -> Result<Vec<Tensor>, Error> {
        self.tensors.into_table(file_size)
    }
}
