//! Acts on the models' pages, rather than watching them: pinning, and calibrating the storage.

pub mod calibration;
mod engine;
mod follower;
mod mapping;
pub mod pinner;
pub mod replay;
mod room;
pub mod side_process;
