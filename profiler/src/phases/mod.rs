//! What a phase is, and when one begins. Nothing here does I/O, so live and imported traces share it.

pub mod name;
mod role;

pub use role::PhaseRole;
