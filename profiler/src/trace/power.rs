//! What the device's power and thermal sensors read.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sensors {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {}
