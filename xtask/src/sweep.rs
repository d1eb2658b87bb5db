//! `cargo xtask sweep`: the example plans on llama.cpp, for the figures of docs/internals/benchmarks.md.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{models, toolchain, tools, workbench::Workbench};

const MODELS: [&str; 3] =
    ["smollm2-135m-f16.gguf", "smollm2-135m-q8_0.gguf", "smollm2-135m-q4_k_m.gguf"];
const PICTURES: [&str; 3] = ["lengths/sweep", "batches/sweep", "sweetspot"];

/// Resumes from the cache's `sweep` folder; remove that to measure from scratch.
pub fn run(sh: &Shell) -> Result<()> {
    models::run(&models::Args { all: false })?;
    toolchain::debian_packages(sh, &[("chromium", "chromium")])?;
    tools::node_packages(sh)?;
    let workbench = Workbench::open(&tools::cache_dir()?.join("sweep"))?;
    MODELS.iter().try_for_each(|model| workbench.copy_if_model(model))?;
    // Any text will do to compare quantizations of one model.
    sh.copy_file("docs/internals/stopping.md", workbench.path("text.txt"))?;
    let (all, one) = (MODELS.join(","), MODELS[1]);
    for (plan, options) in [
        (
            "llama-perplexity",
            format!("-o quality --axis model={all} --axis context=256 --axis chunks=3"),
        ),
        (
            "llama-bench",
            format!(
                "-o lengths --repeats 3 --warmup 0 --axis model={one} --axis memory_limit=none --axis input=8,32,96,192 --axis output=4,16,48,128"
            ),
        ),
        (
            "llama-batched-bench",
            format!(
                "-o batches --repeats 2 --warmup 0 --axis model={all} --axis memory_limit=none,192M --axis input=16 --axis output=8 --axis batch=1,2,4"
            ),
        ),
    ] {
        sh.copy_file(format!("examples/{plan}.toml"), workbench.path("plan.toml"))?;
        workbench.as_root(&format!("faultscope sweep plan.toml {options}"))?.run()?;
    }
    workbench.as_root("faultscope sweetspot lengths --target time --html sweetspot.html")?.run()?;
    for page in PICTURES {
        let (name, page) =
            (page.trim_end_matches("/sweep"), workbench.path(&format!("{page}.html")));
        cmd!(sh, "node xtask/screenshot.js {page} docs/internals/sweeps/{name}.png").run()?;
    }
    Ok(())
}
