//! Runs the faultscope binary on the real kernel. These need root, and fail without it.

mod attaching;
mod backends;
mod bad_input;
mod counts;
mod devices;
mod engines;
mod filesystems;
mod formats;
#[cfg(feature = "guest")]
mod guest;
mod importing;
mod lifecycle;
mod linking;
mod loader;
mod models;
mod patterns;
mod phases;
mod remote;
mod support;
mod working_set;
