//! The process that was launched or attached to.

use std::{fs::File, path::PathBuf};

use faultscope_trace::Rusage;

#[derive(Default)]
pub struct Root {
    pub pid: u32,
    /// Models named in its arguments. They are watched if ptrace detaches before any is opened.
    pub expected_models: Vec<(File, PathBuf)>,
    pub is_launched: bool,
    pub has_execed: bool,
    pub was_asked_to_end: bool,
    /// The process's wait status and final counters.
    pub end: Option<(i32, Rusage)>,
}

impl Root {
    pub fn final_counters(&self) -> Option<Rusage> {
        self.end.map(|(_, counters)| counters)
    }
}
