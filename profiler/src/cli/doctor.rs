//! `faultscope doctor`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;

use super::recipes;
use crate::{
    capture::{self, Diagnosis, Inspection},
    files::terminal::printable,
    phases::recipe::Recipes,
    units::Bytes,
};

/// Show what this device allows, by trying it, and what would unlock more
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  faultscope doctor\n  sudo faultscope doctor --json\n  faultscope doctor ./llama-server"
)]
pub struct Args {
    /// Show instead which recipes match this program or library, without running it
    engine: Option<PathBuf>,
    /// Also try the recipes in this file; repeatable
    #[arg(long, value_name = "FILE", requires = "engine")]
    recipe: Vec<PathBuf>,
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Shape,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Shape {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<()> {
    let wants_json = args.json || args.format == Shape::Json;
    let Some(engine) = &args.engine else {
        let found = capture::diagnose()?;
        return if wants_json { print_json(&found) } else { print_device(&found) };
    };
    let mut recipes = recipes::parse(&args.recipe, &recipes::read(&args.recipe)?)?;
    recipes.extend(Recipes::built_in());
    let found = capture::inspect(engine, &recipes)?;
    if wants_json { print_json(&found) } else { print_engine(&found) }
}

fn print_json(found: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(found)?)?)
}

fn print_engine(found: &Inspection) -> Result<()> {
    let mut out = io::stdout().lock();
    let engine = found.engine.as_deref().unwrap_or("no known engine");
    writeln!(out, "{}", printable(&format!("{}: {engine}", found.path)))?;
    let width = found.matches.iter().map(|found| found.symbol.chars().count()).max().unwrap_or(0);
    let mut file = "";
    for found in &found.matches {
        if std::mem::replace(&mut file, &found.file) != found.file {
            writeln!(
                out,
                "
In {}:",
                printable(file)
            )?;
        }
        let fallback = if found.fallback { ", if no other function steps" } else { "" };
        let phases = Vec::from_iter(found.phases.iter().map(String::as_str)).join(" or ");
        let line = format!("  {:width$}  {} {phases}{fallback}", found.symbol, found.gives);
        writeln!(out, "{}", printable(line.trim_end()))?;
    }
    if !found.has_steps {
        writeln!(
            out,
            "
No step function was found, so a trace would have no working phases. If the program \
             loads its
engine while it runs, name that library instead. Otherwise write a --recipe, or send markers."
        )?;
    }
    Ok(())
}

fn print_device(found: &Diagnosis) -> Result<()> {
    let mut out = io::stdout().lock();
    let system = &found.system;
    let user = if found.root { "root".to_owned() } else { format!("user {}", found.uid) };
    let [kernel, arch] =
        [&system.kernel, &system.arch].map(|name| printable(name.as_deref().unwrap_or_default()));
    let page_size = Bytes(system.page_size);
    writeln!(out, "Linux {kernel} {arch}, {page_size} pages, running as {user}\n")?;
    for capability in &found.capabilities {
        let answer = if capability.available { "yes" } else { "no" };
        writeln!(out, "{answer:<4} {:<18} {}", capability.id, capability.gives)?;
        for (label, text) in [("why", &capability.reason), ("try", &capability.unlock)] {
            if let Some(text) = text {
                writeln!(out, "     {label}: {}", printable(text))?;
            }
        }
    }
    writeln!(out, "\nBack end: {}", found.backend)?;
    writeln!(out, "Energy: {}", printable(found.without_energy.as_deref().unwrap_or("measured")))?;
    if let Some(shortfall) = &found.shortfall {
        writeln!(out, "{}", textwrap::fill(&printable(&format!("Note: {shortfall}.")), 80))?;
    }
    Ok(())
}
