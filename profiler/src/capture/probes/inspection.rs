//! Which recipes match a program or a library, found without running it.

use std::{
    collections::{BTreeSet, HashSet},
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use object::{elf, read::elf::Dyn};
use serde::Serialize;

use super::{
    catalog::{Catalog, Purpose},
    engine::EngineGuess,
};
use crate::{
    phases::recipe::{Effect, Recipe, Recipes},
    sys::symbols::Code,
};

#[derive(Serialize)]
pub struct Inspection {
    pub path: String,
    /// As a trace of it would name it.
    pub engine: Option<String>,
    /// Whether some match is a step function. Without one there are no working phases.
    pub has_steps: bool,
    pub matches: Vec<Match>,
}

#[derive(Serialize)]
pub struct Match {
    pub engine: Option<String>,
    pub symbol: String,
    /// The program itself, or one of its libraries.
    pub file: String,
    /// What a call means, in words that `phases` completes.
    pub gives: &'static str,
    pub phases: BTreeSet<String>,
    pub fallback: bool,
}

/// `name` is a path, or a program on `PATH`.
pub fn inspect(name: &Path, recipes: &Recipes) -> Result<Inspection> {
    let cannot = || format!("cannot inspect {}", name.display());
    let path =
        locate(name).context("there is no such file, here or on PATH").with_context(cannot)?;
    ensure!(path.is_file(), "{}: it is not a file; name the engine's program", cannot());
    File::open(&path).with_context(cannot)?;
    ensure!(
        code_of(&path).is_some(),
        "{}: it is not a 64-bit Linux program or library; for a script, name the library that it loads",
        cannot()
    );
    let program = recipes.program(&path.file_name().unwrap_or_default().to_string_lossy());
    let folders = program.iter().flat_map(|program| &program.plugins);
    let plugins = folders.flat_map(|folder| files_in(&path.with_file_name(folder)));
    let (mut catalog, mut found) = (Catalog::default(), Vec::new());
    for file in with_libraries([path.clone()].into_iter().chain(plugins).collect()) {
        for (purpose, _) in catalog.functions_in(&file, 0, &recipes.functions) {
            if let &Purpose::Recipe { recipe, symbol } = purpose {
                found.push((recipe, symbol, file.clone()));
            }
        }
    }
    let recipe_of = |index: usize| &recipes.functions[index];
    let has_steps =
        found.iter().any(|&(recipe, ..)| matches!(recipe_of(recipe).effect, Effect::Step(_)));
    found.sort_by_key(|(recipe, symbol, file)| (file.clone(), *recipe, *symbol));
    // A function may have overloads and several recipes, and a plugin a build for each processor.
    let mut matches: Vec<Match> = Vec::new();
    let mut guess = EngineGuess::default();
    program.into_iter().for_each(|program| guess.program_ran(&program.engine));
    for (recipe, symbol, file) in found {
        let recipe = recipe_of(recipe);
        guess.function_found(recipe);
        let symbol = &recipe.symbols[symbol];
        let known = matches.iter().position(|known| known.symbol == *symbol).unwrap_or_else(|| {
            matches.push(Match::new(recipe, symbol, &file));
            matches.len() - 1
        });
        matches[known].add_phases_of(recipe);
    }
    let engine = guess.name().map(str::to_owned);
    Ok(Inspection { path: path.display().to_string(), engine, has_steps, matches })
}

impl Match {
    fn new(recipe: &Recipe, symbol: &str, file: &Path) -> Self {
        let gives = match recipe.effect {
            Effect::Enter(_) => "begins",
            Effect::Step(_) => "a step of",
            Effect::AddToken { .. } | Effect::AddEmbedding { .. } => "fills a batch",
            Effect::Hide => "hides the calls inside it",
            Effect::Wait => "waits for a device",
            Effect::ClearBatch { .. } => "clears a batch",
            Effect::Reset { .. } => "ends a warm-up",
            Effect::Copy { .. } => "copies weights",
        };
        Self {
            engine: recipe.engine.clone(),
            symbol: symbol.to_owned(),
            file: file.display().to_string(),
            gives,
            phases: BTreeSet::new(),
            fallback: recipe.is_fallback,
        }
    }

    fn add_phases_of(&mut self, recipe: &Recipe) {
        match &recipe.effect {
            Effect::Enter(phase) => self.phases.extend([phase.clone()]),
            Effect::Step(step) => {
                self.phases.extend(step.batch_phase.iter().chain([&step.phase]).cloned())
            }
            _ => {}
        }
    }
}

fn locate(name: &Path) -> Option<PathBuf> {
    let on_path = folders_of("PATH").map(|folder| folder.join(name));
    let on_path = on_path.filter(|_| name.components().count() == 1);
    [name.to_owned()].into_iter().chain(on_path).find_map(|path| path.canonicalize().ok())
}

/// The files, and the libraries that they need, as far as those can be found.
fn with_libraries(mut pending: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut seen, mut files) = (HashSet::new(), Vec::new());
    while let Some(path) = pending.pop() {
        if let Some(path) = path.canonicalize().ok().filter(|path| seen.insert(path.clone())) {
            pending.extend(needed_by(&path).unwrap_or_default());
            files.push(path);
        }
    }
    files
}

fn needed_by(path: &Path) -> Option<Vec<PathBuf>> {
    let code = code_of(path)?;
    let elf = code.elf()?;
    let (endian, data, sections) = (elf.endian(), elf.data(), elf.elf_section_table());
    let (entries, strings) = sections.dynamic(endian, data).ok()??;
    let strings = sections.strings(endian, data, strings).ok()?;
    let texts = |tag| {
        let tagged = entries.iter().filter(move |entry| entry.tag(endian) == tag);
        tagged.filter_map(|entry| str::from_utf8(entry.string(endian, strings).ok()?).ok())
    };
    let origin = path.parent()?.to_string_lossy();
    let own = texts(elf::DT_RUNPATH).chain(texts(elf::DT_RPATH)).flat_map(|list| list.split(':'));
    let own =
        own.map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into());
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let usual = [&*origin, "/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib", "/system/lib64"];
    let folders =
        Vec::from_iter(folders_of("LD_LIBRARY_PATH").chain(own).chain(usual.map(PathBuf::from)));
    let find = |name| folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    Some(texts(elf::DT_NEEDED).filter_map(find).collect())
}

fn code_of(path: &Path) -> Option<Code> {
    Code::read(&File::open(path).ok().filter(|_| path.is_file())?, 0)
}

fn folders_of(variable: &str) -> impl Iterator<Item = PathBuf> {
    Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default())).into_iter()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect()
}
