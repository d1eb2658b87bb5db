//! Gathers the tensors of formats in which several may share their bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::tensor::{into_table, layer_of};
use crate::{Error, Tensor, limits};

/// The type of a region whose contents are not described.
const OPAQUE: &str = "bytes";

#[derive(Clone, Debug, Default)]
pub struct Collector {
    by_offset: BTreeMap<u64, Tensor>,
}

impl Collector {
    /// Adds a tensor, unless it is empty or an earlier one has the same offset.
    pub fn add(
        &mut self,
        name: String,
        bytes: Range<u64>,
        dtype: &str,
        shape: Vec<u64>,
    ) -> Result<(), Error> {
        let (offset, size) = (bytes.start, bytes.end.saturating_sub(bytes.start));
        let (layer, dtype) = (layer_of(&name), dtype.to_owned());
        self.insert(Tensor { name, offset, size, dtype, shape, layer })
    }

    pub fn insert(&mut self, tensor: Tensor) -> Result<(), Error> {
        if self.by_offset.len() as u64 == limits::TENSORS {
            return Err(Error::new(format!("the file has over {} tensors", limits::TENSORS)));
        }
        if tensor.size > 0 {
            self.by_offset.entry(tensor.offset).or_insert(tensor);
        }
        Ok(())
    }

    pub fn add_opaque(&mut self, name: String, bytes: Range<u64>) -> Result<(), Error> {
        self.add(name, bytes, OPAQUE, Vec::new())
    }

    pub fn into_table(self, file_size: u64) -> Result<Vec<Tensor>, Error> {
        into_table(self.by_offset.into_values().collect(), file_size)
    }
}

/// Looks a type's name up by its id. `names` is separated by spaces, with `-` for an unused id.
pub fn type_name(names: &str, id: u64) -> String {
    let name = usize::try_from(id).ok().and_then(|id| names.split_whitespace().nth(id));
    name.filter(|&name| name != "-").map_or_else(|| format!("type {id}"), str::to_owned)
}

/// The byte range that a header claims. A range that overflows is refused later, as lying past the
/// end of the file.
pub fn claimed(offset: u64, size: u64) -> Range<u64> {
    offset.min(u64::MAX - size)..offset.saturating_add(size)
}
