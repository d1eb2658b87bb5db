use std::fmt::Display;

use anyhow::{Context, Result, ensure};

use super::Store;
use crate::tensor::{Encoding, Weight};

/// The tensors whose names share a dotted prefix.
#[derive(Clone)]
pub struct Scope<'m> {
    store: &'m Store,
    prefix: String,
}

impl Store {
    pub fn root(&self) -> Scope<'_> {
        Scope { store: self, prefix: String::new() }
    }
}

impl<'m> Scope<'m> {
    pub fn at(&self, name: impl Display) -> Self {
        Self { store: self.store, prefix: format!("{}{name}.", self.prefix) }
    }

    /// Builds `count` items, from the scopes `list.0`, `list.1` and so on.
    pub fn list<T>(
        &self,
        list: &str,
        count: usize,
        mut build: impl FnMut(Scope<'m>, usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..count).map(|index| build(self.at(list).at(index), index)).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.store.tensors.contains_key(&format!("{}{name}", self.prefix))
    }

    /// Finds a tensor and checks its type and shape, without touching its data.
    pub fn get(&self, name: impl Display, shape: &[usize]) -> Result<Weight<'m>> {
        let (name, model) = (format!("{}{name}", self.prefix), self.store.path.display());
        let (file, tensor) = self.store.tensors.get(&name).with_context(|| {
            format!("{model} lacks the tensor {name}; download or convert it again")
        })?;
        let encoding = Encoding::from_name(&tensor.dtype).with_context(|| {
            let (found, known) = (&tensor.dtype, Encoding::ALL);
            format!("tensor {name} in {model} has the unsupported type {found}; use {known:?}")
        })?;
        ensure!(
            tensor.shape.iter().copied().eq(shape.iter().map(|&length| length as u64)),
            "tensor {name} in {model} has shape {:?}, but the model's settings call for {shape:?}",
            tensor.shape
        );
        let (rows, cols) = match shape {
            [rows, rest @ ..] if !rest.is_empty() => (*rows, rest.iter().product()),
            _ => (1, shape.iter().product()),
        };
        let bytes =
            &self.store.files[*file].bytes()[tensor.offset as usize..][..tensor.size as usize];
        ensure!(
            !bytes.is_empty() && encoding.row_bytes(cols) == Some(bytes.len() / rows),
            "tensor {name} in {model} has the wrong size for {encoding:?} of shape {shape:?}"
        );
        Ok(Weight { bytes, encoding, rows, cols })
    }
}
