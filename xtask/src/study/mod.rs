//! `cargo xtask study`: the runs, tables and plots of `docs/internals/study.md`.

mod neighbours;
mod plan;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::{
    engines::{Engine, LLAMA_F5E6915, Release, STABLE_DIFFUSION, WHISPER},
    models, tools,
    workbench::Workbench,
};
use neighbours::Ticks;
use plan::{Condition, Run};

const PLOTTING: &[&str] = &["matplotlib==3.11.2"];
const PROGRAMS: [(&Engine, &str); 4] = [
    (&LLAMA_F5E6915, "llama-completion"),
    (&LLAMA_F5E6915, "llama-mtmd-cli"),
    (&WHISPER, "whisper-cli"),
    (&STABLE_DIFFUSION, "sd-cli"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Measure only the runs whose names contain this, such as `text-loader`, and skip the docs
    filter: Option<String>,
}

/// Measures the runs that `<cache>/study/runs` lacks, then rewrites all the tables and plots.
pub fn run(args: &Args) -> Result<()> {
    let mut runs = plan::runs();
    runs.retain(|run| args.filter.as_ref().is_none_or(|filter| run.name().contains(filter)));
    ensure!(!runs.is_empty(), "no run's name contains that; one is {}", plan::runs()[0].name());
    models::run(&models::Args { all: true })?;
    let (sh, home) = (Shell::new()?, tools::cache_dir()?.join("study"));
    let mut workbench = Workbench::open(&home.join("models"))?;
    for (engine, program) in PROGRAMS {
        if runs.iter().any(|run| run.command.starts_with(program)) {
            workbench
                .add_programs(&engine.install(Release::Pinned, program)?.prefix.join("bin"))?;
        }
    }

    let mut folders = Vec::new();
    for run in &runs {
        let folder = sh.create_dir(home.join("runs").join(run.name()))?;
        let note = folder.join("run.json");
        if is_recorded(&sh, run, &note) {
            // The trace is kept, and its report is regenerated in case the analysis has changed.
            workbench.report(&folder.join("run.trace"), &folder.join("report.json"))?;
        } else {
            let made = measure(&sh, &workbench, run, &folder);
            sh.write_file(
                &note,
                made.with_context(|| format!("see {}", folder.display()))?.to_string(),
            )?;
        }
        folders.push(folder);
    }
    if args.filter.is_some() {
        return Ok(());
    }
    let python = tools::python_env("plot", PLOTTING)?.join("bin/python");
    sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/python"));
    Ok(cmd!(sh, "{python} -m study ../../docs/internals/study.md {folders...}").quiet().run()?)
}

/// The note is written last, and a run whose command has since changed is stale.
fn is_recorded(sh: &Shell, run: &Run, note: &Path) -> bool {
    read_json(sh, note).is_ok_and(|note| note["command"] == run.command)
}

/// Traces the run and returns its note, which has the facts that are not in the report.
fn measure(sh: &Shell, workbench: &Workbench, run: &Run, folder: &Path) -> Result<Value> {
    let (trace, report) = (folder.join("run.trace"), folder.join("report.json"));
    sh.remove_path(&trace)?;
    let command = workbench.trace(&run.condition.trace_options(), &trace, &run.command)?;
    if matches!(run.condition, Condition::Warm | Condition::Pages) {
        workbench.cache_models(&run.command)?;
    }
    let before = Ticks::now()?;
    let output = command.ignore_status().output()?;
    let others_cpu_share = Ticks::now()?.others_share_since(&before);
    sh.write_file(folder.join("output.log"), [output.stdout, output.stderr].concat())?;
    workbench.report(&trace, &report)?;

    let report = read_json(sh, &report)?;
    let killed = report["killed_for_memory"] == true;
    ensure!(output.status.success() || killed, "{} failed: {}", run.name(), output.status);
    let seconds = report["total"]["duration_ns"].as_f64().context("the report has no time")? / 1e9;
    eprintln!("{:<42} {seconds:6.1} s{}", run.name(), if killed { ", killed" } else { "" });
    Ok(json!({
        "task": run.task,
        "engine": run.engine,
        "interface": run.interface,
        "condition": run.condition.to_string(),
        "command": run.command,
        "others_cpu_share": others_cpu_share,
    }))
}

fn read_json(sh: &Shell, path: &Path) -> Result<Value> {
    Ok(serde_json::from_str(&sh.read_file(path)?)?)
}
