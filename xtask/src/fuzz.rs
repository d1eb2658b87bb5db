//! `cargo xtask fuzz`: runs the targets in `fuzz/` in parallel.

use std::process::Command;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{models, toolchain, tools};

const TARGETS: [&str; 11] = [
    "models",
    "traces",
    "imports",
    "markers",
    "texts",
    "recipes",
    "tables",
    "sounds",
    "tokenizers",
    "devices",
    "libraries",
];
const CARGO_FUZZ: &str = "0.13";
/// Fuzz target and seed folder. `cargo xtask models` generates these, so they are not checked in.
const GENERATED_SEEDS: [(&str, &str); 3] =
    [("models", "counting-onnx"), ("models", "counting-tflite"), ("imports", "perfetto-traces")];
const LIMITS: [&str; 5] =
    ["-max_len=16384", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1", "-verbosity=0"];

#[derive(clap::Args)]
pub struct Args {
    /// How long to fuzz each target
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// Which targets to fuzz [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    toolchain::debian_packages(sh, &[("g++", "g++")])?;
    models::run(&models::Args { all: false })?;
    let installed = tools::install_once("cargo-fuzz", &[CARGO_FUZZ], |sh, prefix| {
        Ok(cmd!(sh, "cargo install --quiet --locked --debug cargo-fuzz --version ^{CARGO_FUZZ} --root {prefix}").run()?)
    })?;
    // The parsers are safe Rust, so overflow checks find more than a sanitizer, which needs nightly.
    let build = cmd!(
        sh,
        "cargo fuzz build --fuzz-dir fuzz --dev --sanitizer none --features linked --target-dir target/fuzz"
    );
    build
        .env("PATH", toolchain::path_with(&installed.join("bin"))?)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?;
    let built = sh
        .current_dir()
        .join(format!("target/fuzz/{}-unknown-linux-gnu/debug", std::env::consts::ARCH));
    let (cache, mut running) = (tools::cache_dir()?, Vec::new());
    for target in TARGETS
        .into_iter()
        .filter(|target| args.targets.is_empty() || args.targets.iter().any(|name| name == target))
    {
        let corpus = sh.create_dir(cache.join("fuzz").join(target))?;
        let made = GENERATED_SEEDS
            .iter()
            .filter(|(name, _)| *name == target)
            .map(|(_, name)| cache.join("models").join(name));
        let checked_in = (target == "models").then_some("profiler/weights/tests/generated");
        let (seconds, findings) = (args.seconds.to_string(), format!("{}-", corpus.display()));
        let fuzzer = cmd!(
            sh,
            "{built}/{target} {LIMITS...} -max_total_time={seconds} -artifact_prefix={findings} {corpus} fuzz/seeds/{target} {made...} {checked_in...}"
        );
        let log = std::fs::File::create(corpus.with_extension("log"))?;
        running.push((target, corpus, Command::from(fuzzer).stderr(log).spawn()?));
    }
    let mut failed = Vec::new();
    for (target, corpus, mut fuzzer) in running {
        let (status, log) = (fuzzer.wait()?, corpus.with_extension("log"));
        let text = String::from_utf8_lossy(&sh.read_binary_file(&log)?).into_owned();
        let runs =
            text.lines().find_map(|line| line.strip_prefix("stat::number_of_executed_units:"));
        println!("{target}: {} inputs, {status}", runs.unwrap_or("?").trim());
        failed.extend((!status.success()).then(|| log.display().to_string()));
    }
    ensure!(failed.is_empty(), "there are findings; see {}", failed.join(" and "));
    Ok(())
}
