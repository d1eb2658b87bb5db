//! Which recipes match a program, a library or an app, and which of their probes can fire, found
//! without running it.

mod callers;
mod code_set;
mod zip;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
pub use callers::{Evidence, EvidenceKind};
use code_set::{CodeFile, Script};
use faultscope_engines::recipe::{Effect, Recipe, Recipes};
use faultscope_sys::{
    references,
    symbol_names::{Names, demangled},
};
use serde::Serialize;

use super::{
    catalog::{Catalog, Purpose},
    engine::EngineGuess,
};

const ELF_32: &[u8; 5] = b"\x7fELF\x01";
const ONLY_32_BITS: &str =
    "its code is 32-bit, which cannot be probed; build it for arm64-v8a or x86_64";
const STATIC_LIBRARY: &str = "the functions of a static library may not outlive linking; name the \
                              .so or the APK that it is linked into";

/// An app may have code for two architectures. The verdict is then that on arm64.
#[derive(Serialize)]
pub struct Inspection {
    pub path: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub architectures: Vec<Verdict>,
    pub matches: Vec<Match>,
}

#[derive(Clone, Serialize)]
pub struct Verdict {
    pub arch: &'static str,
    /// The engine that a trace of this code would name.
    pub engine: Option<String>,
    /// Whether a probe on some step function can fire. Otherwise there are no working phases.
    pub has_steps: bool,
}

#[derive(Serialize)]
pub struct Match {
    pub engine: Option<String>,
    /// The symbol pattern in the recipe.
    pub symbol: String,
    /// The matching symbol in the file, demangled.
    pub function: String,
    /// The program itself, or one of its libraries.
    pub file: String,
    pub arch: &'static str,
    /// What a call means, as a phrase that the names in `phases` complete.
    pub gives: &'static str,
    pub phases: BTreeSet<String>,
    pub fallback: bool,
    pub is_step: bool,
    pub can_fire: bool,
    pub evidence: Option<Evidence>,
}

/// `name` is a path, or a program on `PATH`.
pub fn inspect(name: &Path, recipes: &Recipes) -> Result<Inspection> {
    try_inspect(name, recipes).with_context(|| format!("cannot inspect {}", name.display()))
}

fn try_inspect(name: &Path, recipes: &Recipes) -> Result<Inspection> {
    let path = code_set::locate(name).context("there is no such file, here or on PATH")?;
    ensure!(path.is_file(), "it is not a file; name the engine's program, or the app's APK");
    let (file, mut head) = (File::open(&path)?, Vec::new());
    (&file).take(8).read_to_end(&mut head)?;
    let program = recipes.program(&path.file_name().unwrap_or_default().to_string_lossy());
    let shown = path.display().to_string();
    let unpacked;
    let (mut files, scripts) = if head.starts_with(b"PK") {
        unpacked = tempfile::tempdir().context("there is no folder to unpack it in; set TMPDIR")?;
        zip::unpack(&file, unpacked.path())?
    } else if let Some(own) = CodeFile::open(path.clone(), shown.clone()) {
        let folders = program.iter().flat_map(|program| &program.plugins);
        let plugins = folders.flat_map(|folder| code_set::files_in(&path.with_file_name(folder)));
        (code_set::with_libraries(own, plugins), Vec::new())
    } else if head.starts_with(ELF_32) {
        bail!(ONLY_32_BITS)
    } else if head == b"!<arch>\n" {
        bail!(STATIC_LIBRARY)
    } else {
        bail!(
            "it is not a 64-bit Linux program or library, nor an APK or another zip of them; for a \
             script, name the wheel or the library that it loads"
        )
    };
    files.sort_by(|one, other| one.name.cmp(&other.name));

    let (mut architectures, mut matches) = (Vec::new(), Vec::new());
    for arch in BTreeSet::from_iter(files.iter().filter_map(CodeFile::arch)) {
        let files = Vec::from_iter(files.iter().filter(|file| file.arch() == Some(arch)));
        let mut guess = EngineGuess::default();
        program.into_iter().for_each(|program| guess.program_ran(&program.engine));
        let found = matches_in(&files, &scripts, recipes, &mut guess);
        let has_steps = found.iter().any(|own| own.is_step && own.can_fire);
        architectures.push(Verdict { arch, engine: guess.name().map(str::to_owned), has_steps });
        matches.extend(found);
    }
    let verdict = architectures.first().context("it is for neither arm64 nor x86-64")?.clone();
    Ok(Inspection { path: shown, verdict, architectures, matches })
}

/// All `files` must have the same architecture.
fn matches_in(
    files: &[&CodeFile],
    scripts: &[Script],
    recipes: &Recipes,
    guess: &mut EngineGuess,
) -> Vec<Match> {
    let (mut catalog, mut matches) = (Catalog::default(), Vec::<Match>::new());
    for (place, file) in files.iter().enumerate() {
        let functions = catalog.functions_in(&file.path, 0, &recipes.functions).iter();
        let (named, offsets): (Vec<_>, Vec<_>) = functions
            .filter_map(|(purpose, code)| match *purpose {
                Purpose::Recipe { recipe, symbol } => Some(((recipe, symbol), code.offset)),
                _ => None,
            })
            .unzip();
        let elf = file.code.elf().filter(|_| !offsets.is_empty());
        let Some((elf, arch)) = elf.zip(file.arch()) else { continue };
        let functions = references::functions_at(&elf, &offsets);
        let others = [&files[..place], &files[place + 1..]].concat();
        let evidence = callers::evidence(file, &functions, &others, scripts);
        let mut found = Vec::from_iter(named.into_iter().zip(functions).zip(evidence));
        found.sort_by_key(|((named, _), evidence)| (*named, evidence.is_none()));
        for (((recipe, symbol), function), evidence) in found {
            let recipe = &recipes.functions[recipe];
            guess.function_found(recipe);
            let symbol = &recipe.symbols[symbol];
            // A function may have overloads and several recipes, and a library a build for each
            // processor. Another build is listed only where its answer differs.
            let is_same = |known: &Match| {
                known.symbol == *symbol
                    && (known.file == file.name || known.can_fire == evidence.is_some())
            };
            let known = matches.iter().position(is_same).unwrap_or_else(|| {
                let function = name_of(symbol, &function.symbols);
                matches.push(Match::new(recipe, symbol, function, &file.name, arch, evidence));
                matches.len() - 1
            });
            matches[known].add_phases_of(recipe);
        }
    }
    matches
}

/// The symbol among a function's `symbols` that matches a recipe's `pattern`.
fn name_of(pattern: &str, symbols: &[String]) -> String {
    let names = Names::new([pattern]);
    let symbol = symbols.iter().find(|symbol| !names.matching(symbol).is_empty());
    let symbol = symbol.map_or(pattern, String::as_str);
    demangled(symbol).filter(|_| symbol.starts_with('_')).unwrap_or_else(|| symbol.to_owned())
}

impl Match {
    fn new(
        recipe: &Recipe,
        symbol: &str,
        function: String,
        file: &str,
        arch: &'static str,
        evidence: Option<Evidence>,
    ) -> Self {
        let gives = match recipe.effect {
            Effect::Enter(_) => "begins",
            Effect::Step(_) => "a step of",
            Effect::AddToken { .. } | Effect::AddEmbedding { .. } => "fills a batch",
            Effect::Hide => "hides the calls inside it",
            Effect::Wait => "waits for a device",
            Effect::ClearBatch { .. } => "clears a batch",
            Effect::Prompt { .. } => "announces a prompt",
            Effect::Reset { .. } => "ends a warm-up",
            Effect::Copy { .. } => "copies weights",
        };
        Self {
            engine: recipe.engine.clone(),
            symbol: symbol.to_owned(),
            function,
            file: file.to_owned(),
            arch,
            gives,
            phases: BTreeSet::new(),
            fallback: recipe.is_fallback,
            is_step: matches!(recipe.effect, Effect::Step(_)),
            can_fire: evidence.is_some(),
            evidence,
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
