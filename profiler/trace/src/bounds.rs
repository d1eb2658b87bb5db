//! Lower and upper bounds on byte counts that a capture cannot measure exactly.

use std::fmt;

use faultscope_text::units::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Bounds for each total that is null because it could not be measured exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ByteBounds {
    /// Bounds on the total's `loaded_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loaded_bytes: Option<Bounds>,
    /// Bounds on the total's `reloaded_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reloaded_bytes: Option<Bounds>,
    /// Bounds on the total's `evicted_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted_bytes: Option<Bounds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bounds {
    /// One page for each event of the capture.
    pub at_least: u64,
    /// Null when events are also missing from the capture.
    pub at_most: Option<u64>,
}

impl ByteBounds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.at_most {
            Some(most) if most == self.at_least => write!(out, "{}", Bytes(most)),
            Some(most) => write!(out, "between {} and {}", Bytes(self.at_least), Bytes(most)),
            None => write!(out, "at least {}", Bytes(self.at_least)),
        }
    }
}
