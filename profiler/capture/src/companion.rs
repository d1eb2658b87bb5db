//! A process that runs beside the target for the length of a recording, as `--pin`'s does.

use std::path::PathBuf;

use anyhow::Result;
use faultscope_trace::Fact;

use super::SideFacts;

pub trait Companion: Send {
    /// Called before a launched target runs, with the model files known by then. Returns warnings.
    fn start(&mut self, target: u32, models: &[PathBuf], facts: SideFacts) -> Result<Vec<String>>;

    /// Called once the target has exited, or tracing has stopped.
    fn finish(&mut self) -> CompanionEnd;
}

#[derive(Default)]
pub struct CompanionEnd {
    /// Facts about the companion, to add to the trace.
    pub facts: Vec<Fact>,
    /// The companion shares the target's cgroup, so its kill must not be taken for the target's.
    pub was_killed: bool,
}
