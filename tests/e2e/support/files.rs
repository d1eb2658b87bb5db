//! Model files of generated filler, with one 1 MiB tensor after another.

use std::{fs, io::Write, path::Path};

use super::MIB;

/// The header takes the first MiB, so tensor `blk.N.weight` lies at N MiB.
pub fn write_gguf(path: &Path, mebibytes: u64) {
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let (uint32, f32_tensor) = (4u32.to_le_bytes(), 0u32.to_le_bytes());
    let mut header =
        [&b"GGUF"[..], &3u32.to_le_bytes(), &(mebibytes - 1).to_le_bytes(), &1u64.to_le_bytes()]
            .concat();
    header
        .extend([&string("general.alignment")[..], &uint32, &(MIB as u32).to_le_bytes()].concat());
    for number in 1..mebibytes {
        header.extend(string(&format!("blk.{number}.weight")));
        header.extend([&1u32.to_le_bytes()[..], &(MIB / 4).to_le_bytes(), &f32_tensor].concat());
        header.extend(((number - 1) * MIB).to_le_bytes());
    }
    write_filled(path, &header, mebibytes);
}

/// Likewise, with tensors named `layers.N.weight`.
pub fn write_safetensors(path: &Path, mebibytes: u64) {
    let entry = |number: u64| {
        let offsets = [(number - 1) * MIB, number * MIB];
        let tensor = serde_json::json!({ "dtype": "U8", "shape": [MIB], "data_offsets": offsets });
        (format!("layers.{number}.weight"), tensor)
    };
    write_table(path, serde_json::Value::from_iter((1..mebibytes).map(entry)), mebibytes);
}

/// A safetensors file whose header takes the first MiB.
pub fn write_table(path: &Path, table: serde_json::Value, mebibytes: u64) {
    let mut table = table.to_string().into_bytes();
    table.resize(MIB as usize - 8, b' ');
    write_filled(path, &[&(MIB - 8).to_le_bytes()[..], &table].concat(), mebibytes);
}

/// Leaves the file cached and clean.
pub fn write_filled(path: &Path, start: &[u8], mebibytes: u64) {
    let mut contents = start.to_vec();
    contents.resize((mebibytes * MIB) as usize, 7);
    let mut file = fs::File::create(path).unwrap();
    file.write_all(&contents).unwrap();
    file.sync_all().unwrap();
}
