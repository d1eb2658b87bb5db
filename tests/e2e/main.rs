//! Runs the faultscope binary on the real kernel. These need root, and fail without it.

mod attaching;
mod backends;
mod bad_input;
mod counts;
mod engines;
mod filesystems;
mod formats;
#[cfg(feature = "guest")]
mod guest;
mod importing;
mod lifecycle;
mod loader;
mod models;
mod patterns;
mod phases;
mod support;
mod working_set;
