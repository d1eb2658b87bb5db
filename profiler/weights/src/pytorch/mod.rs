//! What `torch.save` writes: a zip with an entry for each storage, and a pickle that names them.

mod pickle;

use std::io::Read;

use crate::collector::Collector;
use crate::source::ReadSeek;
use crate::window::Window;
use crate::{Error, Tensor, limits, zip};

const PICKLE_NAME: &str = "/data.pkl";
const NAME_LENGTH_AT: usize = 26;
const NAME_AT: usize = 30;

/// The pickle is the zip's first entry.
pub fn begins(head: &[u8]) -> bool {
    let first_name = || {
        let length = u16::from_le_bytes(*head.get(NAME_LENGTH_AT..)?.first_chunk()?);
        head.get(NAME_AT..NAME_AT + usize::from(length))
    };
    head.starts_with(b"PK\x03\x04")
        && first_name().is_some_and(|name| name.ends_with(PICKLE_NAME.as_bytes()))
}

pub fn read_tensors(reader: &mut dyn ReadSeek, size: u64) -> Result<Vec<Tensor>, Error> {
    let is_wanted = |name: &str, _| name.ends_with(PICKLE_NAME) || name.contains("/data/");
    let entries = zip::stored_entries(reader, size, usize::MAX, is_wanted)?;
    let (_, bytes) = (entries.iter().find(|(name, _)| name.ends_with(PICKLE_NAME)))
        .ok_or_else(|| Error::new("the PyTorch file has its data.pkl compressed"))?;
    let mut text = Vec::new();
    Window::new(reader, bytes.clone())?.take(limits::PICKLE_BYTES).read_to_end(&mut text)?;
    let mut named = pickle::tensors_by_storage(&text)?;
    let mut tensors = Collector::default();
    for (entry, bytes) in entries {
        let Some((_, key)) = entry.rsplit_once("/data/") else { continue };
        match named.remove(key) {
            Some(tensor) => tensors.add(tensor.name, bytes, tensor.dtype, tensor.shape)?,
            None => tensors.add_opaque(format!("storage.{key}"), bytes)?,
        }
    }
    tensors.into_table(size)
}
