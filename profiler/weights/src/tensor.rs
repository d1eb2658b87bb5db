use crate::Error;

/// One entry of a model file's table. Traces store it, so keep the field names.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tensor {
    /// The tensor's name, in which bytes that are not UTF-8 become U+FFFD.
    pub name: String,
    /// The offset of the data in bytes, from the start of the file.
    pub offset: u64,
    /// The size of the data in bytes.
    pub size: u64,
    /// The element type, such as `Q8_0` or `F16`; `type 57` for a GGUF id that is not known.
    pub dtype: String,
    /// The dimensions, outermost first.
    pub shape: Vec<u64>,
    /// The `N` of `blk.N.`, `layers.N.`, `h.N.` and the like in the name.
    pub layer: Option<u32>,
}

pub(crate) fn layer_of(name: &str) -> Option<u32> {
    const LISTS: [&str; 7] = ["blk", "layers", "layer", "h", "blocks", "block", "resblocks"];
    let mut pairs = name.split('.').zip(name.split('.').skip(1));
    pairs.find_map(|(list, index)| index.parse().ok().filter(|_| LISTS.contains(&list)))
}

pub(crate) fn element_count(shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(1u64, |count, &length| count.checked_mul(length))
}

/// Sorts by offset, and checks that each tensor has its own bytes inside the file.
pub(crate) fn into_table(mut tensors: Vec<Tensor>, file_size: u64) -> Result<Vec<Tensor>, Error> {
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.size));
    let (mut previous_end, mut previous_name) = (0, "");
    for Tensor { name, offset, size, .. } in &tensors {
        let end = offset.saturating_add(*size);
        if end > file_size {
            return Err(Error::new(format!(
                "the file is cut off: tensor {name:?} ends at byte {end}, but the file has {file_size}"
            )));
        }
        if *offset < previous_end {
            return Err(Error::new(format!("tensors {previous_name:?} and {name:?} overlap")));
        }
        (previous_end, previous_name) = (end, name);
    }
    Ok(tensors)
}

#[cfg(test)]
mod tests {
    use super::layer_of;

    #[test]
    fn finds_the_layer_in_common_names() {
        assert_eq!(layer_of("blk.12.attn_q.weight"), Some(12));
        assert_eq!(layer_of("model.layers.3.mlp.experts.7.up_proj.weight"), Some(3));
        assert_eq!(layer_of("transformer.h.0.attn.c_attn.weight"), Some(0));
        assert_eq!(layer_of("token_embd.weight"), None);
        assert_eq!(layer_of("mm.0.weight"), None);
    }
}
