//! Finds the device's power and thermal sensors, and reads them while the target runs.

use super::recorder::SideFacts;
use crate::options::PowerOptions;

pub struct Meter {}

impl Meter {
    /// Called before time 0 of the trace, while a launched command is still waiting to start.
    pub fn prepare(_: &PowerOptions, _is_launched: bool) -> Self {
        Self {}
    }

    pub fn start(&mut self, _: SideFacts) {}

    /// Called once the target has ended, before the trace does.
    pub fn stop(self) {}
}
