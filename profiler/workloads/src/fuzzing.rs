//! Runs the loader's parsers on arbitrary files. None may panic or hang.

use std::path::Path;

use crate::{args::Access, audio::wav, settings::Settings, store::Store, tokenizer::Tokenizer};

const TEXT: &str = "We'll pay  $1,234.50\n\tin Zürich 🙂</s>aaaa <|im_end|>";

pub fn sound(file: &Path) {
    let _ = wav::read(file);
}

/// The folder has the same bytes under each name that a tokenizer is read from.
pub fn tokenizers(folder: &Path) {
    let path = folder.join("model.gguf");
    let of_gguf = Store::gguf(&path, Access::default()).and_then(|(_, metadata)| {
        Tokenizer::from_gguf(&Settings::from_gguf(&path, &metadata), metadata)
    });
    for tokenizer in
        [of_gguf, Tokenizer::from_folder(folder), Tokenizer::clip(folder)].into_iter().flatten()
    {
        let ids = tokenizer.encode(TEXT).unwrap_or_default();
        let pieces = tokenizer.into_pieces();
        ids.into_iter().for_each(|id| _ = pieces.get(id));
    }
}
