//! A model's files in memory, and its tensors by name.

mod backing;
mod scope;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use backing::Backing;
use faultscope_weights::gguf::{self, Value};
use faultscope_weights::{Format, Tensor, read_tensors, split_siblings};
pub use scope::Scope;

use crate::args::Access;
use crate::settings::Settings;

pub type Metadata = BTreeMap<String, Value>;

pub struct Store {
    path: PathBuf,
    files: Vec<Backing>,
    /// The tensors by name, each with the index of its file in `files`.
    tensors: HashMap<String, (usize, Tensor)>,
}

impl Store {
    /// Opens a GGUF file, or every part of a split one.
    pub fn gguf(path: &Path, access: Access) -> Result<(Self, Metadata)> {
        let mut store = Self::empty(path);
        let mut metadata = Metadata::new();
        for part in split_siblings(path) {
            store.add(&part, access, Format::Gguf, |bytes| {
                let header = gguf::read_header(Cursor::new(bytes), bytes.len() as u64)?;
                metadata.extend(header.metadata);
                Ok(header.tensors)
            })?;
        }
        Ok((store, metadata))
    }

    /// Opens `STEM.safetensors` in a folder, or its half-precision variant, or its shards.
    pub fn safetensors(folder: &Path, stem: &str, access: Access) -> Result<Self> {
        let mut store = Self::empty(folder);
        for path in safetensors_files(folder, stem)? {
            store.add(&path, access, Format::Safetensors, |bytes| {
                read_tensors(Cursor::new(bytes), Format::Safetensors, bytes.len() as u64)
            })?;
        }
        Ok(store)
    }

    fn empty(path: &Path) -> Self {
        Self { path: path.to_owned(), files: Vec::new(), tensors: HashMap::new() }
    }

    fn add(
        &mut self,
        path: &Path,
        access: Access,
        format: Format,
        table: impl FnOnce(&[u8]) -> Result<Vec<Tensor>, faultscope_weights::Error>,
    ) -> Result<()> {
        let shown = path.display();
        let file = Backing::open(path, access).with_context(|| format!("cannot load {shown}"))?;
        let bytes = file.bytes();
        if Format::sniff(&bytes[..bytes.len().min(4096)]) != Some(format) {
            bail!("{shown} is not a {} file; {}", format.name(), advice_for(bytes));
        }
        let tensors = table(bytes).map_err(|error| {
            anyhow!("cannot load {shown}: {error}; download or convert it again")
        })?;
        let index = self.files.len();
        self.tensors
            .extend(tensors.into_iter().map(|tensor| (tensor.name.clone(), (index, tensor))));
        self.files.push(file);
        Ok(())
    }
}

fn advice_for(bytes: &[u8]) -> &'static str {
    match bytes.starts_with(b"version ") {
        true => "it looks like a Git LFS pointer, so run `git lfs pull`",
        false => "--model takes a GGUF file or a whole Hugging Face folder",
    }
}

fn safetensors_files(folder: &Path, stem: &str) -> Result<BTreeSet<PathBuf>> {
    for variant in ["", ".fp16"] {
        let path = folder.join(format!("{stem}{variant}.safetensors"));
        if path.exists() {
            return Ok([path].into());
        }
    }
    let index = format!("{stem}.safetensors.index.json");
    if !folder.join(&index).exists() {
        bail!("{} holds no {stem}.safetensors; download that form of the model", folder.display());
    }
    let shards: HashMap<String, String> = Settings::read(folder, &index)?.get("weight_map")?;
    Ok(shards.into_values().map(|name| folder.join(name)).collect())
}
