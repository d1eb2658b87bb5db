//! `cargo xtask bench-pager`: the pager against the page cache, on real engines.
//!
//! Each figure is a median. The runs that are compared alternate.

mod mixture;
mod run;
mod short;
mod start;
mod upkeep;

use anyhow::Result;
use run::Machine;
use xshell::Shell;

use crate::{
    engines::{LLAMA_F5E6915, ONNX_GENAI, Release, WHISPER},
    models,
    spread::Targets,
    toolchain, tools,
    workbench::Workbench,
};

/// Model-written, on different subjects, and each of more than 64 tokens.
const PROMPTS: [&str; 3] = [
    "The lighthouse keeper had not spoken to anyone for eleven weeks when the boat appeared. It came \
     out of the fog at dawn, with no sail and no oars, and drifted toward the rocks below the tower. \
     He put down his cup, took the lantern from its hook, and went down the two hundred steps to the \
     landing, where the tide was just beginning to turn. What he found in the boat was",
    "Write a Python function that merges two sorted lists of intervals. Each interval is a pair of \
     integers, start and end, and intervals that overlap or touch must be joined into one. The \
     function must run in linear time, must not change its arguments, and must raise ValueError if \
     either list is not sorted. Add type annotations, a docstring and three short tests. def merge(",
    "Inflation measures how quickly the general level of prices rises. A central bank that wants to \
     slow it usually raises its policy rate, which makes borrowing dearer for households and firms, \
     so that they spend and invest less. The effect arrives with a delay of a year or more, and it \
     falls unevenly on savers, renters and owners of homes. The three main channels are as follows:",
];
const MIXTURE: &str = "granite-1b-q8_0.gguf";
const DENSE: &str = "smollm2-1.7b-q8_0.gguf";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// A cold start of llama.cpp, whisper.cpp and ONNX Runtime, as a user
    Start,
    /// A repacked model, in the memory that it needs and a tenth more
    Copies,
    /// Granite at three limits, and `fit`'s predictions for it
    Mixture,
    /// SmolLM2-1.7B at 80%
    Dense,
    /// The loader's image workload at 50%
    Image,
    /// What the pager costs with ample memory, and beside an idle engine
    Upkeep,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts
    parts: Vec<Part>,
    /// Throttle the disk to this many MiB a second, such as 400 for a phone or 90 for an SD card
    #[arg(long)]
    rate: Option<u64>,
}

pub fn run(args: &Args) -> Result<()> {
    toolchain::debian_packages(
        &Shell::new()?,
        &[("vmtouch", "vmtouch"), ("setpriv", "util-linux")],
    )?;
    models::run(&models::Args { all: true })?;
    models::for_onnx_runtime()?;
    let mut workbench = Workbench::open(&tools::cache_dir()?.join("bench"))?;
    workbench.add_python_scripts()?;
    for (engine, program) in
        [(ONNX_GENAI, "python"), (WHISPER, "whisper-cli"), (LLAMA_F5E6915, "llama-completion")]
    {
        workbench.add_programs(&engine.install(Release::Pinned, program)?.prefix.join("bin"))?;
    }
    type Measure = fn(&Machine, &mut Targets) -> Result<()>;
    let parts: [(Part, Measure); 6] = [
        (Part::Start, start::cold),
        (Part::Copies, start::copies),
        (Part::Mixture, mixture::run),
        (Part::Dense, short::dense),
        (Part::Image, short::image),
        (Part::Upkeep, upkeep::run),
    ];
    let (machine, mut targets) =
        (Machine { workbench: &workbench, rate: args.rate }, Targets::default());
    for (part, measure) in parts {
        if args.parts.is_empty() || args.parts.contains(&part) {
            measure(&machine, &mut targets)?;
        }
    }
    targets.finish()
}
