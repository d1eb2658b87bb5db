//! `cargo xtask bench`: faultscope's overhead compared with that of `perf record` and bpftrace.

mod engine;
mod faults;
mod growth;
mod live;
mod peers;
mod reports;
mod sampling;
mod sizes;
mod usage;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{models, spread::Targets, toolchain, tools, workbench::Workbench};

#[derive(clap::Args)]
pub struct Args {
    /// How many times to run each tool; the tools alternate
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many faults to take in the run that checks for memory growth
    #[arg(long, default_value_t = 50_000_000)]
    long_run: u64,
    /// Which benchmarks to run [default: all]
    #[arg(value_enum)]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Warm,
    Limited,
    Sampling,
    MemorySpeed,
    Faults,
    Calls,
    Start,
    Memory,
    Report,
    Growth,
    Sizes,
    Live,
}

struct Bench {
    workbench: Workbench,
    rounds: u32,
    targets: Targets,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    ensure!(
        toolchain::sudo(&sh)?.is_none(),
        "the tools' own processes are measured, so run this as root"
    );
    toolchain::debian_packages(
        &sh,
        &[
            ("perf", "linux-perf"),
            ("curl", "curl"),
            ("bpftrace", "bpftrace"),
            ("/usr/bin/time", "time"),
            ("fincore", "util-linux-extra"),
        ],
    )?;
    models::run(&models::Args { all: true })?;
    cmd!(sh, "cargo build --quiet --locked --release -p faultscope-tests --bin known-access --target-dir target").run()?;
    let mut workbench = Workbench::open(&tools::cache_dir()?.join("bench"))?;
    workbench.add_programs(&sh.current_dir().join("target/release"))?;
    let mut bench = Bench { workbench, rounds: args.rounds, targets: Targets::default() };
    println!("Medians (range) of {} rounds", args.rounds);
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Warm => bench.warm_decode(),
            Part::Limited => bench.limited_decode(),
            Part::Sampling => bench.sampling(),
            Part::MemorySpeed => bench.memory_speed(),
            Part::Faults => bench.minor_faults(),
            Part::Calls => bench.faults_with_calls(),
            Part::Growth => bench.growth(),
            Part::Sizes => bench.sizes(),
            Part::Live => bench.live(args.long_run),
            Part::Start => bench.start_and_stop(),
            Part::Memory => bench.memory(args.long_run),
            Part::Report => bench.reports(),
        }?;
    }
    bench.targets.finish()
}
