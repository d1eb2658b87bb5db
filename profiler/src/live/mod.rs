//! Running engines, second by second: what `top` shows and `metrics` serves.

#[cfg(target_os = "linux")]
mod discovery;
#[cfg(target_os = "linux")]
mod fleet;
pub mod frame;
mod history;
#[cfg(target_os = "linux")]
pub mod http;
#[cfg(target_os = "linux")]
pub mod metrics;
mod verdict;
#[cfg(target_os = "linux")]
mod watcher;

#[cfg(target_os = "linux")]
pub use fleet::Fleet;
