//! Finds running engines and watches each, for `top` and `metrics`.

mod discovery;
mod fleet;
pub mod http;
pub mod metrics;
mod watcher;

pub use fleet::Fleet;
