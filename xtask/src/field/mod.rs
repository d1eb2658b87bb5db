//! `cargo xtask field`: checks faultscope's reports against real engines' own counts and timings.
//!
//! A row is one engine in one situation, written in `xtask/field`. Each leaves a trace in
//! `traces/field`, which `cargo xtask test` checks again, and a line in `docs/internals/field.md`.

mod guest;
mod judge;
mod letters;
mod own_counts;
mod own_times;
mod probes;
mod resident;
mod row;
mod run;
mod table;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use own_counts::OwnCount;
use row::{Row, User};
use run::{FieldRun, Printed};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{
    engines::{Engine, Release},
    models, toolchain, tools,
    workbench::Workbench,
};

const STORE: &str = "traces/field";
const PAGE: &str = "docs/internals/field.md";
const FIT_RUNS: usize = 5;
const TABLE_START: &str =
    "| Engine | Build | Situation | User | Phases from | Checked against the engine's own |\n";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the rows whose names contain this
    filter: Option<String>,
    /// Use each engine's latest release instead of the pinned one, and store nothing
    #[arg(long)]
    newest: bool,
}

/// Takes a row, its engine's prefix and extra `trace` options. Returns the output and the trace.
type Tracer<'a> = dyn Fn(&Row, &Path, &str) -> Result<(Printed, PathBuf)> + 'a;

/// What is stored beside a row's trace.
#[derive(Serialize, Deserialize)]
struct Note {
    release: String,
    own_counts: Vec<OwnCount>,
    /// `fit`'s RAM figure, which was then verified as the memory limit of `FIT_RUNS` runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    proven_ram_bytes: Option<u64>,
}

/// Stores the trace of each row that passes and has none yet.
pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    ensure!(toolchain::sudo(sh)?.is_none(), "it traces as root and as nobody, so run it as root");
    let (mut rows, mut builds) = (table::rows(sh)?, probes::builds(sh)?);
    let example = rows[0].name.clone();
    let is_wanted = |name: &str| args.filter.as_ref().is_none_or(|filter| name.contains(filter));
    rows.retain(|row| is_wanted(&row.name));
    builds.retain(|build| is_wanted(&build.name));
    let count = rows.len() + builds.len();
    ensure!(count > 0, "no row's name contains that; one is {example}");
    toolchain::debian_packages(
        sh,
        &[
            ("curl", "curl"),
            ("setpriv", "util-linux"),
            ("/usr/share/vulkan/icd.d", "mesa-vulkan-drivers"),
        ],
    )?;
    models::run(&models::Args { all: false })?;
    if rows.iter().any(|row| row.command.contains("360m") || row.name.starts_with("scan-llama")) {
        models::run(&models::Args { all: true })?;
    }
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
            let problems = try_row(sh, &faultscope, row, release, trace)
                .unwrap_or_else(|error| vec![format!("{error:#}")]);
            !print_result(&row.name, &problems)
        });
        failed.count()
    };
    let mut failed = count_failures(&in_guests, &|row, prefix, _| guest::trace(sh, row, prefix));
    if !here.is_empty() {
        failed += Workbench::in_neutral_folder(|workbench| {
            sh.create_dir(workbench.path("engine"))?;
            workbench.add_python_scripts()?;
            sh.copy_file(&faultscope, sh.create_dir(workbench.path("bin"))?.join("faultscope"))?;
            Ok(count_failures(&here, &|row, prefix, options| {
                Ok((
                    FieldRun::new(workbench, row, prefix)?.trace(options)?,
                    workbench.path(run::TRACE),
                ))
            }))
        })?;
    }
    failed += builds.iter().filter(|build| !build.run(sh, &faultscope, release)).count();
    if release == Release::Pinned {
        sh.write_file(PAGE, page(sh)?)?;
    }
    ensure!(failed == 0, "{failed} of {count} rows failed");
    Ok(())
}

/// Analyses each stored trace again and checks its report. It needs no engine and no privilege.
pub fn replay(sh: &Shell, faultscope: &Path) -> Result<()> {
    let (rows, builds, mut failed) = (table::rows(sh)?, probes::builds(sh)?, 0);
    for row in &rows {
        let note =
            note_of(sh, row).with_context(|| format!("run `cargo xtask field {}`", row.name))?;
        let report = report_of(sh, faultscope, &stored(row, "trace"))?;
        let mut problems = judge::problems(row, &note.own_counts, &report);
        if let Some(proven) = note.proven_ram_bytes {
            let needed = ram_needed(sh, faultscope, &stored(row, "trace"))?;
            problems.extend(
                (needed < proven)
                    .then(|| format!("`fit` gives {needed} bytes, and only {proven} were tried")),
            );
        }
        failed += usize::from(!print_result(&row.name, &problems));
    }
    for build in &builds {
        failed += usize::from(!build.replay(sh)?);
    }
    println!("field: {} passed, {failed} failed", rows.len() + builds.len() - failed);
    ensure!(failed == 0, "a stored trace no longer gives what its row demands");
    ensure!(
        sh.read_file(PAGE)? == page(sh)?,
        "{PAGE} is stale; `cargo xtask field` rewrites its table"
    );
    Ok(())
}

/// Runs one row and returns its report's problems.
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
    let record = |options: &str| trace(row, &installed.prefix, options);
    let (printed, trace) = record("")?;
    let own_counts = row.counter.read(&printed)?;
    let mut note = Note { release: installed.release, own_counts, proven_ram_bytes: None };
    let problems = judge::problems(row, &note.own_counts, &report_of(sh, faultscope, &trace)?);
    if !problems.is_empty() {
        cmd!(sh, "{faultscope} report {trace}").quiet().run()?;
    } else if release == Release::Pinned && !sh.path_exists(stored(row, "trace")) {
        let recorded = sh.read_binary_file(&trace)?;
        note.proven_ram_bytes =
            row.checks_memory.then(|| prove_fit(sh, faultscope, &trace, record)).transpose()?;
        sh.write_file(stored(row, "json"), serde_json::to_string_pretty(&note)? + "\n")?;
        sh.write_file(stored(row, "trace"), recorded)?;
    }
    Ok(problems)
}

/// Reruns the row with `fit`'s RAM figure as its memory limit, and returns that figure.
fn prove_fit(
    sh: &Shell,
    faultscope: &Path,
    trace: &Path,
    record: impl Fn(&str) -> Result<(Printed, PathBuf)>,
) -> Result<u64> {
    let needed = ram_needed(sh, faultscope, trace)?;
    for _ in 0..FIT_RUNS {
        let ran = record(&format!("--memory-limit {needed}"));
        let (_, trace) = ran.with_context(|| format!("in the {needed} bytes that `fit` gives"))?;
        let report = report_of(sh, faultscope, &trace)?;
        ensure!(
            judge::had_enough_memory(&report),
            "the {needed} bytes that `fit` gives are too few"
        );
    }
    Ok(needed)
}

fn ram_needed(sh: &Shell, faultscope: &Path, trace: &Path) -> Result<u64> {
    let fit = cmd!(sh, "{faultscope} fit {trace} --no-calibrate --json -")
        .quiet()
        .ignore_stderr()
        .read()?;
    serde_json::from_str::<Value>(&fit)?["ram_needed_bytes"].as_u64().context("`fit` gave no RAM")
}

/// Returns whether the row passed.
fn print_result(name: &str, problems: &[String]) -> bool {
    println!("{} {name}", if problems.is_empty() { "ok    " } else { "FAILED" });
    problems.iter().for_each(|problem| println!("       {problem}"));
    problems.is_empty()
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

/// Replaces the rows of the Markdown table in `page` that starts with `heading`.
fn replace_table(page: &str, heading: &str, rows: impl Iterator<Item = String>) -> Result<String> {
    let (before, rest) =
        page.split_once(heading).with_context(|| format!("{PAGE} has lost its table {heading}"))?;
    let after = rest.split_once("\n\n").map_or("", |(_, after)| after);
    let rule = "|---".repeat(heading.matches('|').count() - 1);
    Ok(format!("{before}{heading}{rule}|\n{}\n{after}", String::from_iter(rows)))
}

/// `docs/internals/field.md`, with a table line for each row that has a stored trace.
fn page(sh: &Shell) -> Result<String> {
    let lines = table::rows(sh)?.into_iter().filter_map(|row| {
        let note = note_of(sh, &row).ok()?;
        let (of_requests, others): (Vec<_>, Vec<_>) =
            note.own_counts.iter().partition(|own| own.request.is_some());
        let mut checked = Vec::from_iter(others.iter().map(|own| own.to_string()));
        if of_requests.iter().any(|own| !own.is_time()) {
            checked.push("each request's tokens".to_owned());
        }
        if of_requests.iter().any(|own| own.is_time()) {
            checked.push("each request's times".to_owned());
        }
        if let Some(bytes) = note.proven_ram_bytes {
            checked.push(format!("ran in `fit`'s {} MiB", bytes >> 20));
        }
        let checked = if checked.is_empty() { "–".to_owned() } else { checked.join(", ") };
        let user = if row.user == User::Root { "root" } else { "no root" };
        let cells =
            [&row.engine_name, &note.release, &row.situation, user, &row.phase_source, &checked];
        Some(format!("| {} |\n", cells.join(" | ")))
    });
    replace_table(&probes::with_table(sh, &sh.read_file(PAGE)?)?, TABLE_START, lines)
}
