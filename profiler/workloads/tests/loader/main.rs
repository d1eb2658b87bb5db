//! The four workloads, from command line to result.

mod audio;
mod image;
mod support;
mod text;
mod vision;
