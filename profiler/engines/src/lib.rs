//! What faultscope knows of each engine: one TOML file in `built-in`, or in a user's `--recipe`.
//! `docs/reference/recipes.md` has the format. Nothing here does I/O.

mod engine;
pub mod name;
mod parse;
pub mod recipe;

use std::sync::LazyLock;

pub use engine::{Engine, Engines, Patterns, Remedy, Setting, is_like, long_options};
use recipe::Recipes;

const BUILT_IN_FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// In the order of the files' names, which begin with a number for that reason: an earlier recipe
/// wins a call, and gets one of the CPU's few breakpoints first.
static BUILT_IN: LazyLock<Recipes> = LazyLock::new(|| {
    let mut all = Recipes::default();
    for text in BUILT_IN_FILES {
        all.extend(Recipes::parse(text, None).expect("the built-in files are valid"));
    }
    all
});
