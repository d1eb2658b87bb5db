//! `faultscope doctor`

use std::io::{self, Write};

use anyhow::Result;

use crate::{capture, files::terminal::printable, units::Bytes};

/// Show what this device allows, by trying it, and what would unlock more
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope doctor\n  sudo faultscope doctor --json")]
pub struct Args {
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
    let found = capture::diagnose()?;
    let mut out = io::stdout().lock();
    if args.json || args.format == Shape::Json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&found)?)?);
    }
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
