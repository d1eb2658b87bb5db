//! Perfetto's own file. Without root a model loads from storage once each time the phone starts, so
//! the file is kept whenever the trace may not hold all that is wanted of it.

use std::{fs, path::PathBuf};

use faultscope_text::terminal;

pub struct Recording {
    pub(super) path: PathBuf,
    /// Whether a file that cannot be read was taken for a model.
    pub(super) has_guess: bool,
}

impl Recording {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, has_guess: false }
    }

    pub fn remove_if_redundant(self) {
        if !self.has_guess {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.path.exists() {
            terminal::say(format_args!(
                "Perfetto's capture stays on the device; for `faultscope import`, fetch it with: \
                 adb pull {}",
                self.path.display()
            ));
        }
    }
}
