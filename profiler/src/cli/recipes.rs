//! The files that `--recipe` names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use faultscope_engines::recipe::Recipes;
use faultscope_text::{input, terminal};

/// A recipe file is sent to a device as one argument, which Linux limits to twice this size.
const MAX_BYTES: usize = 64 << 10;

pub fn read(paths: &[PathBuf]) -> Result<Vec<String>> {
    let read = |path: &PathBuf| {
        let text = input::text(path)?;
        ensure!(
            text.len() <= MAX_BYTES,
            "it is over 64 KiB; split it, and give --recipe for each part"
        );
        for repair in Recipes::mended(&text).repairs {
            terminal::say(format_args!("warning: {}: {repair}", option(path)));
        }
        Ok(text)
    };
    paths.iter().map(|path| read(path).with_context(|| option(path))).collect()
}

/// `texts` are the contents of `paths`, in the same order.
pub fn parse(paths: &[PathBuf], texts: &[String]) -> Result<Recipes> {
    let mut recipes = Recipes::default();
    for (path, text) in paths.iter().zip(texts) {
        let source = option(path);
        recipes.extend(
            Recipes::parse(text, Some(&source)).map_err(|error| anyhow!("{source}: {error}"))?,
        );
    }
    Ok(recipes)
}

fn option(path: &Path) -> String {
    format!("--recipe {}", path.display())
}
