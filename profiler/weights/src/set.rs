//! Models that are a folder of many small files.

use std::path::Path;

use crate::Tensor;

const SHARDS: &str = "params_shard_*.bin";

/// If the file's name marks it as part of such a model, returns the glob that stands for the set.
pub fn set_of(file_name: &str) -> Option<&'static str> {
    let is_tensor = [".weights", ".bias"].iter().any(|suffix| file_name.ends_with(suffix));
    if is_tensor { Some("*.weights") } else { is_shard(file_name).then_some(SHARDS) }
}

/// MLC's shards have no header, and the last may be of any size.
pub(crate) fn is_shard(file_name: &str) -> bool {
    let number = file_name.strip_prefix("params_shard_").and_then(|rest| rest.strip_suffix(".bin"));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Names a tensor after its file, such as `layer_3_attn_q`, and takes its layer from that name.
pub fn name_after_file(tensor: &mut Tensor, path: &Path) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    tensor.name = name.strip_suffix(".weights").unwrap_or(&name).to_owned();
    tensor.layer = crate::tensor::layer_of(&name.replace('_', "."));
}
