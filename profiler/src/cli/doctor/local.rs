//! Runs `doctor` on this machine, and prints the result.

use std::io::{self, Write};

use anyhow::Result;
use faultscope_capture::Diagnosis;
use faultscope_engines::recipe::Recipes;
use faultscope_text::{
    terminal::{printable, wrapped},
    units::Bytes,
};
use serde::Serialize;

use super::self_test::{self, Check, SelfTest};
use super::{Args, Format, engine};
use crate::cli::recipes;

#[derive(Serialize)]
struct Device {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_test: Option<SelfTest>,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let wants_json = args.json || args.format == Format::Json;
    if let Some(engine) = &args.engine {
        let mut recipes = recipes::parse(&args.recipe, &recipes::read(&args.recipe)?)?;
        recipes.extend(Recipes::built_in());
        let found = faultscope_capture::inspect(engine, &recipes)?;
        return if wants_json { print_json(&found) } else { engine::print(&found) }.map(|()| 0);
    }
    let diagnosis = faultscope_capture::diagnose(args.package.as_ref())?;
    let found = Device { diagnosis, self_test: args.self_test.then(self_test::run).transpose()? };
    if wants_json {
        print_json(&found)?;
    } else {
        print_device(&found.diagnosis)?;
        found.self_test.iter().try_for_each(print_self_test)?;
    }
    Ok(found.self_test.is_some_and(|test| !test.passed).into())
}

fn print_self_test(test: &SelfTest) -> Result<()> {
    let mut out = io::stdout().lock();
    let filesystem = printable(test.filesystem.as_deref().unwrap_or("an unknown filesystem"));
    writeln!(out, "\nSelf-test of faultscope {}, on {filesystem}:", test.faultscope)?;
    for Check { what, expected, measured, passed, reason } in &test.checks {
        let (answer, figure) = match (passed, measured) {
            (Some(true), Some(measured)) => ("ok", measured.clone()),
            (_, Some(measured)) => ("WRONG", format!("{measured}, not {expected}")),
            (_, None) => ("–", reason.clone().unwrap_or_default()),
        };
        writeln!(out, "{answer:<6} {what:<34} {}", printable(&figure))?;
    }
    let measured = test.checks.iter().filter(|check| check.passed.is_some()).count();
    match test.passed {
        true => writeln!(
            out,
            "\nPassed: {measured} of {} could be measured, and are right.",
            test.checks.len()
        )?,
        false => writeln!(
            out,
            "\nFAILED: do not trust those figures here, and please send us all of this output."
        )?,
    }
    Ok(())
}

fn print_json(found: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(found)?)?)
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
        writeln!(out, "{}", wrapped(&format!("Note: {shortfall}."), 80))?;
    }
    Ok(())
}
