//! A running engine, second by second: what `top` shows and `metrics` serves.

pub mod frame;
pub mod history;
mod verdict;
