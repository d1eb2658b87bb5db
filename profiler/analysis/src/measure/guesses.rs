//! Decides, from their use, whether files that were only guessed to be models held weights.

use std::collections::HashMap;

use faultscope_trace::{FileId, MIN_GUESSED_BYTES, NO_MODEL, Sample};

use super::outline::Model;

#[derive(Default)]
struct Use {
    /// The most that one sample found in use.
    scanned_bytes: u64,
    was_read_whole: bool,
}

#[derive(Default)]
pub struct Guesses(HashMap<FileId, Use>);

impl Guesses {
    pub fn add(&mut self, file: FileId) {
        self.0.insert(file, Use::default());
    }

    pub fn note_read_whole(&mut self, file: FileId) {
        self.0.entry(file).and_modify(|seen| seen.was_read_whole = true);
    }

    pub fn note_sample(&mut self, sample: &Sample) {
        for (&file, seen) in &mut self.0 {
            let mappings = sample.mappings.iter().filter(|mapping| mapping.extent.file == file);
            let used =
                mappings.map(|mapping| mapping.referenced_bytes).fold(0, u64::saturating_add);
            seen.scanned_bytes = seen.scanned_bytes.max(used);
        }
    }

    /// Removes the guessed files that were not models. Returns the warnings.
    pub fn settle(&self, models: &mut Vec<Model>) -> Vec<String> {
        // Beside a known model, a file that is read whole is more likely the engine's input.
        let has_known = models.iter().any(|model| !self.0.contains_key(&model.file.id));
        let mut warnings = Vec::new();
        models.retain(|Model { file, .. }| {
            let how = match self.0.get(&file.id) {
                None => return true,
                Some(seen) if seen.scanned_bytes > file.size_bytes.max(MIN_GUESSED_BYTES) / 2 => {
                    "mapped and gone through"
                }
                Some(seen) if seen.was_read_whole && !has_known => "read whole",
                Some(_) => return false,
            };
            warnings.push(format!(
                "{} is taken for weights only because it was {how}; if it is not, name the model \
                 with --model",
                file.path
            ));
            true
        });
        warnings.extend((models.is_empty() && !self.0.is_empty()).then(|| NO_MODEL.to_owned()));
        warnings
    }
}
