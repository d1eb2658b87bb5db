//! The state that all parts of a session share.

use crate::{backend::Backend, models::Models, process_table::ProcessTable, recorder::Recorder};

pub struct Scene {
    pub backend: Box<dyn Backend>,
    pub table: ProcessTable,
    pub models: Models,
    pub recorder: Recorder,
}

impl Scene {
    /// Tells the back end where the models and their copies now lie.
    pub fn update_watched_addresses(&mut self) {
        self.backend.watch_addresses(self.table.model_addresses());
    }
}
