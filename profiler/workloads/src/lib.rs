//! Text, vision, audio and image inference on weights that stay in a memory map.
//!
//! This is a workload to profile, not a chat engine: decoding is greedy, each pass reads its
//! tensors in place, and phases are announced through faultscope's marker protocol.

mod args;
mod audio;
mod diffusion;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod markers;
mod progress;
mod random;
mod seeded;
mod settings;
mod store;
mod tensor;
mod text;
mod tokenizer;
mod transformer;
mod vision;

use std::io::{self, Write};

use anyhow::{Context, Result};

pub use args::RunArgs;
use args::Workload;
use progress::Progress;
pub use seeded::write_seeded_model;

/// Runs a workload, with its result on stdout and the time of each phase on stderr.
///
/// Print an error with `{:#}` to show its cause.
pub fn run(args: &RunArgs) -> Result<()> {
    let timings = run_to(args, &mut io::stdout())?;
    // The work has succeeded, so a closed stderr is not an error.
    let _ = io::stderr().write_all(timings.as_bytes());
    Ok(())
}

/// Like [`run`], but writes the result to `output` and returns the lines of timings.
pub fn run_to(args: &RunArgs, output: &mut (dyn Write + Send)) -> Result<String> {
    let threads = args.workload.model().threads;
    let threads =
        threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.with_context(|| format!("cannot start {threads} threads; lower --threads"))?;
    let mut progress = Progress::default();
    pool.install(|| match &args.workload {
        Workload::Text(args) => text::run(args, &mut progress, output),
        Workload::Vision(args) => vision::run(args, &mut progress, output),
        Workload::Audio(args) => audio::run(args, &mut progress, output),
        Workload::Image(args) => diffusion::run(args, &mut progress, output),
    })?;
    Ok(progress.to_string())
}
