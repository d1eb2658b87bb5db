//! `cargo xtask bench-pager`: the pager against the page cache, on llama.cpp f5e6915.
//!
//! Each figure is the median over three prompts. The runs that are compared run back to back.

mod mixture;
mod run;
mod upkeep;

use anyhow::Result;
use run::{Outcome, llama, trace};

use crate::{
    engines::{LLAMA_F5E6915, Release},
    models,
    spread::{Spread, Targets},
    tools,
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
const IMAGE: &str =
    "faultscope run image -m sd15-seeded -p 'a lighthouse' --steps 4 -t 2 --size 64";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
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
}

pub fn run(args: &Args) -> Result<()> {
    models::for_the_pager()?;
    let llama_prefix = LLAMA_F5E6915.install(Release::Pinned, "llama-completion")?.prefix;
    let mut workbench = Workbench::open(&tools::cache_dir()?.join("bench"))?;
    workbench.add_programs(&llama_prefix.join("bin"))?;
    type Measure = fn(&Workbench, &mut Targets) -> Result<()>;
    let parts: [(Part, Measure); 4] = [
        (Part::Mixture, mixture::run),
        (Part::Dense, dense),
        (Part::Image, image),
        (Part::Upkeep, upkeep::run),
    ];
    let mut targets = Targets::default();
    for (part, measure) in parts {
        if args.parts.is_empty() || args.parts.contains(&part) {
            measure(&workbench, &mut targets)?;
        }
    }
    targets.finish()
}

/// Runs of the same work at one limit.
struct Comparison {
    kernel: Vec<Outcome>,
    pager: Vec<Outcome>,
}

impl Comparison {
    fn of(workbench: &Workbench, limit: &str, commands: &[String], phase: &str) -> Result<Self> {
        let (mut kernel, mut pager) = (Vec::new(), Vec::new());
        for command in commands {
            for (runs, pin) in [(&mut kernel, ""), (&mut pager, "--pin auto")] {
                let options = format!("-o run.trace --memory-limit {limit} {pin}");
                runs.push(trace(workbench, &options, command, phase)?);
            }
        }
        Ok(Self { kernel, pager })
    }

    /// Prints a figure for both, and returns the ratio of the pager's to the kernel's.
    fn show(&self, name: &str, figure: fn(&Outcome) -> f64) -> Spread {
        let [kernel, pager] =
            [&self.kernel, &self.pager].map(|runs| Vec::from_iter(runs.iter().map(figure)));
        let ratio = Spread::of_ratios(&pager, &kernel);
        println!(
            "  {name}: kernel {}, pager {}, ratio {ratio}",
            Spread::of(kernel),
            Spread::of(pager)
        );
        ratio
    }

    fn has_same_text(&self) -> bool {
        self.kernel.iter().zip(&self.pager).all(|(kernel, pager)| kernel.text == pager.text)
    }
}

fn dense(workbench: &Workbench, targets: &mut Targets) -> Result<()> {
    println!("\n{DENSE} at 80%");
    let runs =
        Comparison::of(workbench, "80%", &PROMPTS.map(|prompt| llama(DENSE, prompt)), "decode")?;
    runs.show("MiB a token", |run| run.mib_per_step);
    let gain = runs.show("tokens/s", |run| run.steps_per_second);
    targets.check(
        gain.median >= 4.0 && runs.has_same_text(),
        "dense at 80%, 4× as fast, with the same text",
    );
    Ok(())
}

fn image(workbench: &Workbench, targets: &mut Targets) -> Result<()> {
    println!("\nThe image workload (generated weights) at 50%");
    let runs = Comparison::of(workbench, "50%", &vec![IMAGE.to_owned(); 3], "denoise")?;
    runs.show("MiB a step", |run| run.mib_per_step);
    let time = runs.show("seconds in all", |run| run.seconds);
    targets.check(time.median < 1.0, "the image workload gains at 50%");
    Ok(())
}
