//! Development tasks, run as `cargo xtask TASK`.

mod android;
mod bench;
mod bench_fit;
mod bench_loader;
mod bench_pager;
mod checks;
mod cross;
mod debian;
mod dist;
mod ebpf;
mod engines;
mod field;
mod fuzz;
mod install;
mod json;
mod models;
mod python_package;
mod record;
mod spread;
mod study;
mod sweep;
mod toolchain;
mod tools;
mod vm;
mod workbench;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
enum Task {
    /// Run the lints and every test, installing what they need
    Test(checks::TestArgs),
    /// Check formatting, clippy, the Python scripts, and that the eBPF objects are up to date
    Lint,
    /// Run the end-to-end tests on arm64 kernels under QEMU
    Vm(vm::Args),
    /// Build static x86-64 and arm64 binaries, with checksums, in target/dist
    Dist,
    /// Rebuild the checked-in eBPF objects
    BuildEbpf,
    /// Install the engines, and download and convert the models that the tests use
    Models(models::Args),
    /// Redraw with diffusers the picture that the loader's image test must match
    DiffusersReference,
    /// Regenerate the tiny model files that the tensor-table tests read
    FormatFixtures,
    /// Compare the loader's decode speed with llama.cpp's
    BenchLoader(bench_loader::Args),
    /// Check the predictions of `fit` and the gains of `pin` against real engines
    BenchFit(bench_fit::Args),
    /// Compare the pager with the kernel's page cache, on models larger than the memory limit
    BenchPager(bench_pager::Args),
    /// Compare faultscope's overhead with that of perf and bpftrace
    Bench(bench::Args),
    /// Trace real engines, and check each report against the engine's own counts and timings
    Field(field::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Install from git and from packages, and run what was installed
    CheckInstall,
    /// Build and install the Python package, and gate a transformers run as its README does
    CheckPython,
    /// Sweep llama.cpp, and redraw the pictures of docs/internals/benchmarks.md
    Sweep,
    /// Record any trace that is missing from traces/
    Record,
    /// Trace four workloads at several memory limits, and rewrite the figures of docs/internals/study.md
    Study(study::Args),
}

fn main() -> anyhow::Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match Task::parse() {
        Task::Test(args) => checks::test(&sh, &args),
        Task::Lint => checks::lint(&sh),
        Task::Vm(args) => vm::run(&sh, &args),
        Task::Dist => dist::run(&sh),
        Task::BuildEbpf => ebpf::build(&sh),
        Task::Models(args) => models::run(&args),
        Task::DiffusersReference => models::redraw_reference(),
        Task::FormatFixtures => models::export_fixtures(&sh),
        Task::BenchLoader(args) => bench_loader::run(&args),
        Task::BenchFit(args) => bench_fit::run(&args),
        Task::BenchPager(args) => bench_pager::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Field(args) => field::run(&sh, &args),
        Task::Fuzz(args) => fuzz::run(&sh, &args),
        Task::CheckInstall => install::run(&sh),
        Task::CheckPython => python_package::run(&sh),
        Task::Sweep => sweep::run(&sh),
        Task::Record => record::run(),
        Task::Study(args) => study::run(&args),
    }
}
