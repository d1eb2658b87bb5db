//! Why a run is slow, and one step to take. One rule a file.

use crate::analysis::{Finding, Report};

pub fn find(_: &Report) -> Vec<Finding> {
    Vec::new()
}
