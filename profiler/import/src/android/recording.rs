//! Perfetto's capture file on the phone. Without root a model loads from storage only once per
//! boot, so the capture is kept whenever it may have to be imported again.

use std::{fs, path::PathBuf};

use faultscope_text::terminal;

pub struct Recording {
    pub(super) path: PathBuf,
    /// Whether a file that cannot be read was taken for a model.
    pub(super) has_guess: bool,
}

impl Recording {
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
