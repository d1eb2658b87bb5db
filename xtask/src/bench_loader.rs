//! `cargo xtask bench-loader`: a slow loader would hide the stalls that faultscope measures.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{models, spread::Spread, tools};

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
    /// For both engines [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Pairs of runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Runs the two engines in turn, so that both meet the same noise, and fails below the target.
pub fn run(args: &Args) -> Result<()> {
    models::run(&models::Args { all: false })?;
    let (sh, cache) = (Shell::new()?, tools::cache_dir()?);
    let model = args.model.clone().unwrap_or(cache.join("models/smollm2-135m-q8_0.gguf"));
    let llama = args.llama.clone().unwrap_or(cache.join("engines/bin/llama-completion"));
    let threads = args.threads.unwrap_or(std::thread::available_parallelism()?.get()).to_string();
    let faultscope = tools::release_binary(&sh)?;
    let task = ["-p", PROMPT, "-n", "128", "--ignore-eos", "-t", &threads];

    let (mut ours, mut theirs, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..args.rounds {
        let our_run = cmd!(sh, "{faultscope} run text -m {model} {task...}");
        let their_run = cmd!(sh, "{llama} -m {model} {task...} -c 512 -no-cnv --temp 0");
        let pair = (rate(our_run, "decode", "tokens/s")?, rate(their_run, "runs", "tokens per")?);
        ours.push(pair.0);
        theirs.push(pair.1);
        ratios.push(pair.0 / pair.1);
    }
    println!("{}, {threads} threads, median (range) of {}", model.display(), args.rounds);
    summarize("loader, tokens/s", ours);
    summarize("llama.cpp, tokens/s", theirs);
    let ratio = summarize("ratio", ratios);
    ensure!(ratio >= TARGET_RATIO, "the ratio is below the target of {TARGET_RATIO}");
    Ok(())
}

/// The number before `unit`, on the line of stderr that holds `label`.
fn rate(command: Cmd, label: &str, unit: &str) -> Result<f64> {
    rate_in(
        &String::from_utf8_lossy(&command.quiet().ignore_status().output()?.stderr),
        label,
        unit,
    )
}

pub fn rate_in(log: &str, label: &str, unit: &str) -> Result<f64> {
    let number = |line: &str| line.split_once(unit)?.0.split_whitespace().last()?.parse().ok();
    let mut lines = log.lines().filter(|line| line.contains(label));
    lines.find_map(number).with_context(|| format!("found no decode speed in:\n{log}"))
}

/// Prints the spread and returns the median.
fn summarize(label: &str, values: Vec<f64>) -> f64 {
    let spread = Spread::of(values);
    println!("{label:<20} {spread}");
    spread.median
}
