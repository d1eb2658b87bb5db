//! `cargo xtask bench-loader`: the loader's decode speed against llama.cpp's. A slow loader would
//! hide the stalls that faultscope measures.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::{json::phase, models, spread::Spread, tools};

const TARGET_RATIO: f64 = 0.7;
const PROMPT: &str = "Once upon a time";

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file [default: SmolLM2-135M Q8_0]
    #[arg(long)]
    model: Option<PathBuf>,
    /// The llama-completion to compare with [default: conda-forge's]
    #[arg(long)]
    llama: Option<PathBuf>,
    /// Threads for both engines [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// How many times to run each engine
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Alternates the two engines, so that both see the same noise, and fails below the target.
pub fn run(args: &Args) -> Result<()> {
    models::run(&models::Args { all: false })?;
    let (sh, cache) = (Shell::new()?, tools::cache_dir()?);
    let model = args.model.clone().unwrap_or(cache.join("models/smollm2-135m-q8_0.gguf"));
    let llama = args.llama.clone().unwrap_or(cache.join("engines/bin/llama-completion"));
    let threads = args.threads.unwrap_or(std::thread::available_parallelism()?.get()).to_string();
    let faultscope = tools::release_binary(&sh)?;
    let scratch = sh.create_temp_dir()?;
    let trace = scratch.path().join("run.trace");
    let task = ["-p", PROMPT, "-n", "128", "--ignore-eos", "-t", &threads];

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..args.rounds {
        let our_run = cmd!(sh, "{faultscope} trace --quiet -o {trace} --json - -- sh -c")
            .args([r#""$@" > /dev/null"#, "sh"])
            .arg(&faultscope)
            .args(["run", "text", "-m"])
            .arg(&model)
            .args(task);
        let their_run = cmd!(sh, "{llama} -m {model} {task...} -c 512 -no-cnv --temp 0");
        ours.push(traced_rate(our_run)?);
        theirs.push(logged_rate(their_run)?);
    }
    println!("{}, {threads} threads, median (range) of {}", model.display(), args.rounds);
    let ratio = Spread::of_ratios(&ours, &theirs);
    println!("loader, tokens/s     {}", Spread::of(ours));
    println!("llama.cpp, tokens/s  {}", Spread::of(theirs));
    println!("ratio                {ratio}");
    ensure!(ratio.median >= TARGET_RATIO, "the ratio is below the target of {TARGET_RATIO}");
    Ok(())
}

/// The loader's decode speed, from the report on its markers.
fn traced_rate(trace: Cmd) -> Result<f64> {
    let report: Value = serde_json::from_str(&trace.quiet().ignore_stderr().read()?)?;
    phase(&report, "decode")["tokens_per_second"].as_f64().context("the loader decoded nothing")
}

fn logged_rate(llama: Cmd) -> Result<f64> {
    llama_rate_in(&String::from_utf8_lossy(&llama.quiet().ignore_status().output()?.stderr))
}

/// The decode speed in llama.cpp's log.
pub fn llama_rate_in(log: &str) -> Result<f64> {
    let rate =
        |line: &str| line.split_once("tokens per")?.0.split_whitespace().last()?.parse().ok();
    let mut lines = log.lines().filter(|line| line.contains("runs"));
    lines.find_map(rate).with_context(|| format!("found no decode speed in:\n{log}"))
}
