//! Groups the same tensor of every layer, across the files of one model.

use std::collections::HashMap;

use super::{layout::length, outline::Model};

pub struct Kind {
    pub name: String,
    /// The first file that has such a tensor.
    pub model: usize,
    pub tensors: u64,
    pub size_bytes: u64,
}

#[derive(Default)]
pub struct Kinds {
    pub list: Vec<Kind>,
    /// By model and region: an index into `list`.
    indices: Vec<Vec<u32>>,
}

impl Kinds {
    pub fn of(models: &[Model]) -> Self {
        let (mut kinds, mut by_name) = (Self::default(), HashMap::new());
        // Shards share out a model's tensors. A file that repeats a name holds another model.
        let (mut first_files, mut family) = (HashMap::new(), 0);
        for (model, own) in models.iter().enumerate() {
            let regions = &own.layout.regions;
            if regions.iter().any(|region| {
                first_files.insert(&region.name, model).is_some_and(|other| other != model)
            }) {
                family = model;
            }
            let indices = regions.iter().map(|region| {
                let name = if region.dtype.is_some() {
                    kind_name(&region.name, region.layer)
                } else {
                    region.name.to_string()
                };
                let index = *by_name.entry((family, name.clone())).or_insert(kinds.list.len());
                if index == kinds.list.len() {
                    kinds.list.push(Kind { name, model, tensors: 0, size_bytes: 0 });
                }
                let kind = &mut kinds.list[index];
                (kind.tensors, kind.size_bytes) =
                    (kind.tensors + 1, kind.size_bytes + length(&region.bytes));
                index as u32
            });
            let indices = indices.collect();
            kinds.indices.push(indices);
        }
        kinds
    }

    pub fn index_of(&self, model: usize, region: usize) -> usize {
        self.indices[model][region] as usize
    }
}

/// A tensor's name with `*` for its layer or, if it has none, for each number.
pub fn kind_name(name: &str, layer: Option<u32>) -> String {
    if let Some(layer) = layer {
        let mark = if name.contains(&format!(".{layer}.")) { '.' } else { '_' };
        return name.replacen(&format!("{mark}{layer}{mark}"), &format!("{mark}*{mark}"), 1);
    }
    let pieces =
        name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let pieces = pieces.map(|piece| if piece[0].is_ascii_digit() { b"*" } else { piece });
    String::from_utf8_lossy(&Vec::from_iter(pieces).concat()).into_owned()
}
