//! The model's dimensions, from the metadata.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::{
    Value, check_version,
    cursor::{Cursor, Section},
};
use crate::{ContextShape, Error, Shape, limits};

/// Beginnings of the keys of models whose cache does not grow by a key and a value for each token.
const OTHER_CACHES: [&str; 6] = [
    "attention.sliding_window",
    "attention.kv_lora_rank",
    "attention.shared_kv_layers",
    "pooling_type",
    "ssm.",
    "wkv.",
];

/// Reads only as far as the vocabulary, which is most of a header and comes after the dimensions.
pub fn read_shape(reader: impl Read + Seek, file_size: u64) -> Result<Shape, Error> {
    let mut cursor = Cursor::new(reader, file_size);
    check_version(&mut cursor)?;
    let (_tensor_count, key_count) = (cursor.u64()?, cursor.u64()?);
    cursor.at_most(key_count, limits::METADATA_KEYS, "metadata keys")?;
    // By key, without the architecture's name that each begins with.
    let mut values = BTreeMap::<String, Value>::new();
    for index in 1..=key_count {
        cursor.section = Section::Key(index, key_count);
        let (key, kind) = (cursor.name()?, cursor.u32()?);
        match key.split_once('.') {
            Some(("tokenizer", _)) if values.contains_key("block_count") => break,
            Some(("tokenizer" | "general", _)) | None => cursor.skip_value(kind, 0)?,
            Some((_, name)) => drop(values.insert(name.to_owned(), cursor.value(kind, 0)?)),
        }
    }
    let experts_per_token = number(&values, "expert_used_count");
    Ok(Shape { experts_per_token, context: context(&values, experts_per_token) })
}

fn context(keys: &BTreeMap<String, Value>, experts_per_token: Option<u64>) -> Option<ContextShape> {
    if keys.keys().any(|key| OTHER_CACHES.iter().any(|other| key.starts_with(other))) {
        return None;
    }
    let (layers, state) = (number(keys, "block_count")?, number(keys, "embedding_length")?);
    // Each is one number for all layers, or a list with one for each.
    let sum_and_most = |name: &str| match keys.get(name)? {
        Value::Array(each) => each.iter().try_fold((0u64, 0), |(sum, most), one| {
            Some((sum.checked_add(one.as_u64()?)?, one.as_u64()?.max(most)))
        }),
        all => Some((all.as_u64()?.checked_mul(layers)?, all.as_u64()?)),
    };
    let (all_heads, heads) = sum_and_most("attention.head_count")?;
    let cached_heads = sum_and_most("attention.head_count_kv").map_or(all_heads, |(sum, _)| sum);
    let cached = |name| number(keys, name).or(state.checked_div(heads))?.checked_mul(cached_heads);
    let width = number(keys, "expert_feed_forward_length")
        .or_else(|| Some(sum_and_most("feed_forward_length")?.1))?;
    Some(ContextShape {
        keys: cached("attention.key_length").filter(|&count| count > 0)?,
        values: cached("attention.value_length")?,
        state,
        feed_forward: width.checked_mul(experts_per_token.unwrap_or(1))?,
        trained_tokens: number(keys, "context_length")?,
    })
}

fn number(keys: &BTreeMap<String, Value>, name: &str) -> Option<u64> {
    keys.get(name)?.as_u64().filter(|&number| number > 0)
}
