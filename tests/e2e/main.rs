//! Runs the faultscope binary on the real kernel. These need root, and fail without it.

mod attaching;
mod backends;
mod bad_input;
mod copies;
mod counts;
mod devices;
mod energy;
mod engines;
mod filesystems;
mod findings;
mod fitting;
mod formats;
mod gates;
#[cfg(feature = "guest")]
mod guest;
mod harmless;
mod importing;
mod lifecycle;
mod linking;
mod loader;
mod metrics;
mod mishaps;
mod models;
mod outputs;
mod pages;
mod passive;
mod patterns;
mod phases;
mod pinning;
mod recipes;
mod remote;
mod requests;
mod support;
mod sweeps;
mod top;
mod working_set;
