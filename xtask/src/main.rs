//! Development tasks, run as `cargo xtask TASK`.

mod models;
mod tools;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Install the engines, and download and convert the models that the tests use
    Models(models::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Models(args) => models::run(&args),
    }
}
