//! What a phase is for.

use faultscope_engines::name;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhaseRole {
    /// Starting the engine and reading the model.
    Loading,
    /// Inference whose result the engine throws away.
    Warming,
    /// Inference that the user asked for.
    Working,
    /// Waiting for a request.
    Idle,
}

impl PhaseRole {
    /// Any other name, including one that the user chose, counts as work.
    pub fn of(phase: &str) -> Self {
        match phase {
            name::STARTUP | name::LOAD => Self::Loading,
            name::WARMUP => Self::Warming,
            name::IDLE => Self::Idle,
            _ => Self::Working,
        }
    }
}
