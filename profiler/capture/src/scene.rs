//! The state that all parts of a session share.

use std::{fs::File, path::PathBuf};

use crate::{backend::Backend, models::Models, process_table::ProcessTable, recorder::Recorder};

pub struct Scene {
    pub backend: Box<dyn Backend>,
    pub table: ProcessTable,
    pub models: Models,
    pub recorder: Recorder,
}

impl Scene {
    pub fn new(backend: Box<dyn Backend>, models: Models, recorder: Recorder) -> Self {
        Self { backend, table: ProcessTable::default(), models, recorder }
    }

    /// Starts watching files that faultscope itself has opened.
    pub fn add_models(&mut self, files: Vec<(File, PathBuf)>) {
        for (file, path) in files {
            self.models.add(file, path, std::process::id(), &mut *self.backend, &mut self.recorder);
        }
    }

    /// Tells the back end which descriptors now refer to models.
    pub fn update_watched_descriptors(&mut self) {
        self.backend.watch_descriptors(&self.table.model_descriptors());
    }

    /// Tells the back end where the models and their copies now lie.
    pub fn update_watched_addresses(&mut self) {
        self.backend.watch_addresses(self.table.model_addresses());
    }
}
