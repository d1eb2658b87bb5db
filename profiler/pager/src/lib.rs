//! The code that controls which model pages are resident: pinning, paging experts, and calibrating
//! the storage.

#![cfg(target_os = "linux")]

mod admission;
pub mod calibration;
mod copies;
mod engine;
mod experts;
mod follower;
mod hits;
mod locker;
mod mapping;
mod preload;
mod readers;
mod reclaim;
mod refill;
pub mod replay;
mod room;
mod run;
pub mod side_process;
mod watch;

pub use admission::{Pager, Request, Role};
pub use room::room_bytes;
pub use run::News;
