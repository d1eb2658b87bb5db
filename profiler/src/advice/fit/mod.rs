//! How much RAM a run needs, and what less would cost.

mod result;

use std::io::{BufRead, Seek};

pub use result::*;

use crate::{analysis::Report, trace::Reader};

/// At the default sizes. An error says why this trace allows no prediction.
pub fn curve(_: &Report, _: &mut Reader<impl BufRead + Seek>) -> anyhow::Result<Fit> {
    anyhow::bail!("todo")
}
