//! Merges the tensor tables of the models inside a bundle, such as a zip.

use std::ops::Range;

use crate::collector::Collector;
use crate::source::ReadSeek;
use crate::window::Window;
use crate::{Error, Format, Tensor, read_nested};

pub struct Part {
    pub name: String,
    pub bytes: Range<u64>,
    /// `None` for a part whose contents are not read.
    pub format: Option<Format>,
}

/// With `prefixes_names`, each tensor is named `PART:TENSOR`.
pub fn table(
    reader: &mut dyn ReadSeek,
    parts: &[Part],
    prefixes_names: bool,
    size: u64,
    depth: u32,
) -> Result<Vec<Tensor>, Error> {
    let mut all = Collector::default();
    for Part { name, bytes, format } in parts {
        let mut entry = Window::new(reader, bytes.clone())?;
        let size = bytes.end - bytes.start;
        // A part with a bad header is listed as opaque, so that the other parts keep their tables.
        let tensors = match format.map(|format| read_nested(&mut entry, format, size, depth + 1)) {
            Some(Err(error)) if parts.len() == 1 => {
                return Err(Error::new(format!("in its entry {name:?}, {error}")));
            }
            table => table.and_then(Result::ok).unwrap_or_default(),
        };
        if tensors.is_empty() {
            all.add_opaque(name.clone(), bytes.clone())?;
        }
        for mut tensor in tensors {
            tensor.offset += bytes.start;
            if prefixes_names {
                tensor.name = format!("{name}:{}", tensor.name);
            }
            all.insert(tensor)?;
        }
    }
    all.into_table(size)
}
