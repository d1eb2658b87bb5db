//! `cargo xtask field`: faultscope on real engines, against what each says that it did.
//!
//! Each row leaves a trace in `traces/field`, which `cargo xtask test` judges again, and a line in
//! `docs/engines.md`.

mod guest;
mod judge;
mod letters;
mod own_counts;
mod row;
mod run;
mod table;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use own_counts::OwnCount;
use row::{Row, User};
use run::FieldRun;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{
    engines::{Engine, Release},
    models, toolchain, tools,
    workbench::Workbench,
};

const STORE: &str = "traces/field";
const PAGE: &str = "docs/engines.md";
const TABLE_START: &str =
    "| Engine | Build | Situation | User | Phases from | Checked against the engine's own |\n";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the rows whose names contain this
    filter: Option<String>,
    /// Take each engine's latest release, and store nothing
    #[arg(long)]
    newest: bool,
}

/// Traces a row's engine, which is in that prefix. Gives what it printed, and the trace.
type Tracer<'a> = dyn Fn(&Row, &Path) -> Result<(run::Printed, PathBuf)> + 'a;

/// What is stored beside a row's trace.
#[derive(Serialize, Deserialize)]
struct Note {
    release: String,
    own_counts: Vec<OwnCount>,
}

/// Stores the trace of each row that passes and has none yet.
pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    ensure!(toolchain::sudo(sh)?.is_none(), "it traces as root and as nobody, so run it as root");
    let mut rows = table::rows();
    rows.retain(|row| args.filter.as_ref().is_none_or(|filter| row.name.contains(filter)));
    ensure!(!rows.is_empty(), "no row's name contains that; one is {}", table::rows()[0].name);
    toolchain::debian_packages(sh, &[("curl", "curl"), ("setpriv", "util-linux")])?;
    models::run(&models::Args { all: false })?;
    if rows.iter().any(|row| matches!(row.engine, Engine::Python(_))) {
        models::for_onnx_runtime()?;
    }
    if rows.iter().any(|row| matches!(row.engine, Engine::Phone { .. })) {
        models::for_phones()?;
    }
    let release = if args.newest { Release::Newest } else { Release::Pinned };
    let (in_guests, here): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| matches!(row.engine, Engine::Arm64 { .. }));
    let faultscope = tools::release_binary(sh)?;
    let count_failures = |rows: &[&Row], trace: &Tracer| {
        let failed = rows.iter().filter(|row| {
            let faults = try_row(sh, &faultscope, row, release, trace)
                .unwrap_or_else(|error| vec![format!("{error:#}")]);
            !tell(row, &faults)
        });
        failed.count()
    };
    let mut failed = count_failures(&in_guests, &|row, prefix| guest::trace(sh, row, prefix));
    if !here.is_empty() {
        failed += Workbench::in_neutral_folder(|workbench| {
            sh.create_dir(workbench.path("engine"))?;
            workbench.add_python_scripts()?;
            sh.copy_file(
                workbench.faultscope(),
                sh.create_dir(workbench.path("bin"))?.join("faultscope"),
            )?;
            Ok(count_failures(&here, &|row, prefix| {
                Ok((FieldRun::new(workbench, row, prefix)?.trace()?, workbench.path(run::TRACE)))
            }))
        })?;
    }
    if release == Release::Pinned {
        sh.write_file(PAGE, page(sh)?)?;
    }
    ensure!(failed == 0, "{failed} of {} rows failed", rows.len());
    Ok(())
}

/// Judges the stored traces by today's analysis. It needs no engine and no privilege.
pub fn replay(sh: &Shell, faultscope: &Path) -> Result<()> {
    let (rows, mut failed) = (table::rows(), 0);
    for row in &rows {
        let note =
            note_of(sh, row).with_context(|| format!("run `cargo xtask field {}`", row.name))?;
        let report = report_of(sh, faultscope, &stored(row, "trace"))?;
        failed += usize::from(!tell(row, &judge::faults(row, &note.own_counts, &report)));
    }
    println!("field: {} passed, {failed} failed", rows.len() - failed);
    ensure!(failed == 0, "a stored trace no longer gives what its row demands");
    ensure!(
        sh.read_file(PAGE)? == page(sh)?,
        "{PAGE} is stale; `cargo xtask field` rewrites its table"
    );
    Ok(())
}

/// Gives what is wrong.
fn try_row(
    sh: &Shell,
    faultscope: &Path,
    row: &Row,
    release: Release,
    trace: &Tracer,
) -> Result<Vec<String>> {
    let program = row.command.split(' ').next().unwrap_or_default();
    let installed = row
        .engine
        .install(if row.follows_releases { release } else { Release::Pinned }, program)?;
    let (printed, trace) = trace(row, &installed.prefix)?;
    let note = Note { release: installed.release, own_counts: row.counter.read(&printed)? };
    let faults = judge::faults(row, &note.own_counts, &report_of(sh, faultscope, &trace)?);
    if !faults.is_empty() {
        cmd!(sh, "env").arg(faultscope).arg("report").arg(&trace).quiet().run()?;
    } else if release == Release::Pinned && !sh.path_exists(stored(row, "trace")) {
        sh.write_file(stored(row, "json"), serde_json::to_string_pretty(&note)? + "\n")?;
        sh.write_file(stored(row, "trace"), sh.read_binary_file(trace)?)?;
    }
    Ok(faults)
}

/// Gives whether the row passed.
fn tell(row: &Row, faults: &[String]) -> bool {
    println!("{} {}", if faults.is_empty() { "ok    " } else { "FAILED" }, row.name);
    faults.iter().for_each(|fault| println!("       {fault}"));
    faults.is_empty()
}

fn stored(row: &Row, suffix: &str) -> PathBuf {
    Path::new(STORE).join(format!("{}.{suffix}", row.name))
}

fn note_of(sh: &Shell, row: &Row) -> Result<Note> {
    Ok(serde_json::from_str(&sh.read_file(stored(row, "json"))?)?)
}

fn report_of(sh: &Shell, faultscope: &Path, trace: &Path) -> Result<Value> {
    Ok(serde_json::from_str(
        &cmd!(sh, "{faultscope} report {trace} --format json").quiet().read()?,
    )?)
}

/// The page, with a line in its table for each row that has a stored trace.
fn page(sh: &Shell) -> Result<String> {
    let old = sh.read_file(PAGE)?;
    let (before, rest) =
        old.split_once(TABLE_START).with_context(|| format!("{PAGE} has lost its table"))?;
    let after = rest.split_once("\n\n").map_or("", |(_, after)| after);
    let lines = table::rows().into_iter().filter_map(|row| {
        let note = note_of(sh, &row).ok()?;
        let (of_requests, others): (Vec<_>, Vec<_>) =
            note.own_counts.iter().partition(|own| own.request.is_some());
        let counts = others
            .iter()
            .map(|own| own.to_string())
            .chain(of_requests.first().map(|_| "each request's tokens".to_owned()));
        let counts = Some(Vec::from_iter(counts).join(", ")).filter(|counts| !counts.is_empty());
        let user = if row.user == User::Root { "root" } else { "no root" };
        let cells = [
            row.engine_name,
            &note.release,
            row.situation,
            user,
            row.phase_source,
            counts.as_deref().unwrap_or("–"),
        ];
        Some(format!("| {} |\n", cells.join(" | ")))
    });
    Ok(format!(
        "{before}{TABLE_START}|---|---|---|---|---|---|\n{}\n{after}",
        String::from_iter(lines)
    ))
}
