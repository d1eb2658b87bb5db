//! Development tasks, run as `cargo xtask TASK`.

mod bench_loader;
mod models;
mod tools;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Install the engines, and download and convert the models that the tests use
    Models(models::Args),
    /// Redraw with diffusers the picture that the loader's image test must match
    DiffusersReference,
    /// Compare the loader's decode speed with llama.cpp's
    BenchLoader(bench_loader::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Models(args) => models::run(&args),
        Task::DiffusersReference => models::redraw_reference(),
        Task::BenchLoader(args) => bench_loader::run(&args),
    }
}
