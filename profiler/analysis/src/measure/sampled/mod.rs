//! What the samples of the registers show: time by tensor, the order of use, passes, and how fast
//! the weights were streamed.

mod heap_growth;
mod order;
mod pass_finder;
mod plan;
mod profile;
mod rephase;
mod result;
mod speed;
mod staleness;
mod tally;
#[cfg(test)]
mod tests;

pub use order::{Glimpses, use_pattern};
pub use pass_finder::{PassFinder, Positions, Sweeps};
pub use plan::Plan;
pub use profile::profile;
pub use rephase::{Rephaser, move_samples};
pub use result::*;
pub use speed::{NOT_TIMED, Streaming, Workload};
pub use staleness::Authority;
pub use tally::{CpuBook, Sampled};
