//! Phases that the target itself announces: by markers on a socket, or in what it prints.

pub mod markers;
pub mod output;
pub mod socket;
