//! What faultscope knows of each engine: one TOML file in `built-in`, or in a user's `--recipe`.
//! `docs/recipes.md` has the format. Nothing here does I/O.

mod engine;
pub mod name;
mod parse;
pub mod recipe;

use std::sync::LazyLock;

pub use engine::{Engine, Engines, Patterns, Remedy};
use recipe::Recipes;

const BUILT_IN_FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// Engines with fallback recipes are libraries that others are built on, so they are sorted last:
/// earlier recipes take precedence for a call, and for the CPU's few breakpoints.
static BUILT_IN: LazyLock<Recipes> = LazyLock::new(|| {
    let parse = |text| Recipes::parse(text, None).expect("the built-in files are valid");
    let mut files = Vec::from_iter(BUILT_IN_FILES.iter().copied().map(parse));
    files.sort_by_key(|file| file.functions.iter().any(|recipe| recipe.is_fallback));
    let mut all = Recipes::default();
    files.into_iter().for_each(|file| all.extend(file));
    all
});
