//! The traced processes: starting them, and what they have open and mapped.

mod address_space;
pub mod counters;
mod descriptors;
mod launch;
pub mod privilege;

pub use address_space::AddressSpace;
pub use descriptors::{Descriptors, OpenModel};
pub use launch::{CannotRun, Child, Launch};
