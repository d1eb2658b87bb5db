//! The model's dimensions, from the metadata.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::{
    Value, check_version,
    cursor::{Cursor, Section},
};
use crate::{Error, Shape, limits};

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
    let number = |name: &str| values.get(name)?.as_u64().filter(|&number| number > 0);
    Ok(Shape { experts_per_token: number("expert_used_count") })
}
