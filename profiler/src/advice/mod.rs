//! What to conclude from a report, and what to change. Nothing here touches the kernel.

pub mod findings;
pub mod fit;
pub mod pin;
