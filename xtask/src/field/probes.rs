//! What `doctor` says of Android's builds as they ship: which of their probes can fire.
//!
//! Each build leaves that answer in `traces/field`, and a line in `docs/internals/field.md`.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{STORE, print_result, replace_table, table};
use crate::{
    android::{self, Package},
    engines::Release,
    json::items,
};

const TABLE_START: &str = "| Package | For | Can fire | No caller | Run here |\n";
const ENGINE_FILES: &str = "profiler/engines/built-in";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub name: String,
    #[serde(deserialize_with = "package_named")]
    package: &'static Package,
    /// `None` if `doctor` is expected to recognise no engine.
    engine: Option<String>,
    /// The phases that the probes which can fire must cover, in any release.
    phases: Vec<String>,
    /// Functions with and without a caller in the pinned release, according to its disassembly.
    called: Vec<String>,
    uncalled: Vec<String>,
    /// The "Run here" cell of the table.
    run: String,
}

pub fn builds(sh: &Shell) -> Result<Vec<Build>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        build: Vec<Build>,
    }
    Ok(table::read::<File>(sh, "probes")?.build)
}

fn package_named<'de, D: Deserializer<'de>>(from: D) -> Result<&'static Package, D::Error> {
    let name = String::deserialize(from)?;
    let package = android::PACKAGES.into_iter().find(|package| package.name == name);
    package.ok_or_else(|| D::Error::custom(format!("there is no package `{name}`")))
}

#[derive(Serialize, Deserialize)]
struct Note {
    release: String,
    doctor: Value,
}

impl Build {
    /// Returns whether `doctor`'s answer is right. If so, that of a pinned release is stored.
    pub fn run(&self, sh: &Shell, faultscope: &Path, release: Release) -> bool {
        let problems = self.try_run(sh, faultscope, release);
        print_result(&self.name, &problems.unwrap_or_else(|error| vec![format!("{error:#}")]))
    }

    fn try_run(&self, sh: &Shell, faultscope: &Path, release: Release) -> Result<Vec<String>> {
        let app = self.package.app(release)?;
        let Some(zip) = app.zip else {
            println!("{} carries no binary, so nothing is known of it", app.release);
            return Ok(Vec::from_iter(
                (release == Release::Pinned).then(|| "it must have one".to_owned()),
            ));
        };
        let mut doctor: Value =
            serde_json::from_str(&cmd!(sh, "{faultscope} doctor --json {zip}").quiet().read()?)?;
        doctor["path"] = zip.file_name().unwrap_or_default().to_string_lossy().into();
        let problems = self.problems(&doctor, release);
        if problems.is_empty() && release == Release::Pinned {
            let note = Note { release: app.release, doctor };
            sh.write_file(self.stored(), serde_json::to_string_pretty(&note)? + "\n")?;
        }
        Ok(problems)
    }

    /// Checks the stored answer, and that a recipe still has each symbol that it matched.
    pub fn replay(&self, sh: &Shell) -> Result<bool> {
        let note =
            self.note(sh).with_context(|| format!("run `cargo xtask field {}`", self.name))?;
        let mut problems = self.problems(&note.doctor, Release::Pinned);
        let files = sh.read_dir(ENGINE_FILES)?.into_iter();
        let recipes = files.map(|file| sh.read_file(file)).collect::<Result<String, _>>()?;
        let symbols = items(&note.doctor["matches"]).map(|found| found["symbol"].to_string());
        let gone = symbols.filter(|quoted| !recipes.contains(quoted));
        problems
            .extend(gone.map(|symbol| format!("no recipe has {symbol} now; run this row again")));
        Ok(print_result(&self.name, &problems))
    }

    fn problems(&self, doctor: &Value, release: Release) -> Vec<String> {
        let mut problems = Vec::new();
        for verdict in items(&doctor["architectures"]) {
            let arch = &verdict["arch"];
            let matches = || items(&doctor["matches"]).filter(|found| found["arch"] == *arch);
            if verdict["engine"].as_str() != self.engine.as_deref()
                || verdict["has_steps"] != self.engine.is_some()
            {
                problems.push(format!("the verdict is {verdict}"));
            }
            // A fallback would hide that the engine's own recipe has gone stale.
            let own = || {
                matches().filter(|found| found["can_fire"] == true && found["fallback"] == false)
            };
            for phase in &self.phases {
                if !own().flat_map(|found| items(&found["phases"])).any(|given| given == phase) {
                    problems.push(format!("on {arch}, no probe that can fire gives `{phase}`"));
                }
            }
            for (functions, can_fire) in [(&self.called, true), (&self.uncalled, false)] {
                for function in functions.iter().filter(|_| release == Release::Pinned) {
                    let found = matches().filter(|found| found["function"] == *function);
                    let answers = BTreeSet::from_iter(found.map(|found| found["can_fire"] == true));
                    if answers != BTreeSet::from([can_fire]) {
                        problems
                            .push(format!("on {arch}, `can_fire` of {function} is {answers:?}"));
                    }
                }
            }
        }
        problems.extend(
            items(&doctor["architectures"]).next().is_none().then(|| "it has no code".to_owned()),
        );
        problems
    }

    fn stored(&self) -> String {
        format!("{STORE}/{}.json", self.name)
    }

    fn note(&self, sh: &Shell) -> Result<Note> {
        Ok(serde_json::from_str(&sh.read_file(self.stored())?)?)
    }
}

/// `page`, with a line in this table for each build that has a stored answer.
pub fn with_table(sh: &Shell, page: &str) -> Result<String> {
    let lines = builds(sh)?.into_iter().filter_map(|build| {
        let Note { release, doctor } = build.note(sh).ok()?;
        let arches = items(&doctor["architectures"]).filter_map(|own| own["arch"].as_str());
        let arches =
            Vec::from_iter(arches).join(", ").replace("aarch64", "arm64").replace('_', "-");
        let functions = |can_fire: bool| {
            let matches = items(&doctor["matches"]);
            let found =
                matches.filter(|own| own["arch"] == doctor["arch"] && own["can_fire"] == can_fire);
            let names = BTreeSet::from_iter(found.filter_map(|own| own["function"].as_str()));
            let names = Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
            if names.is_empty() { "None".to_owned() } else { names }
        };
        Some(format!(
            "| {release} | {arches} | {} | {} | {} |\n",
            functions(true),
            functions(false),
            build.run
        ))
    });
    replace_table(page, TABLE_START, lines)
}
