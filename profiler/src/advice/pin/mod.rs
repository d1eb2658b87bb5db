//! Which weights to hold.
