//! One traced run, and its figures.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{bench_fit::number, workbench::Workbench};

pub const MIB: f64 = (1 << 20) as f64;

pub struct Outcome {
    pub text: String,
    pub seconds: f64,
    pub load_seconds: f64,
    pub prefill_seconds: f64,
    /// This and the next are of the steady phase.
    pub steps_a_second: f64,
    pub mib_a_step: f64,
}

/// Decodes 64 tokens.
pub fn llama(model: &str, prompt: &str) -> String {
    format!(
        "llama-completion -m {model} -p '{prompt}' -n 65 -c 256 -no-cnv -t 2 --temp 0 --ignore-eos"
    )
}

pub fn trace(workbench: &Workbench, options: &str, command: &str, steady: &str) -> Result<Outcome> {
    let (text, _) =
        workbench.output(&format!("faultscope trace --json run.json {options} -- {command}"))?;
    let report = workbench.json("run.json")?;
    let phases = report["phases"].as_array().context("the report has no phases")?;
    let named = |name: &str| phases.iter().find(|phase| phase["name"] == name);
    let seconds = |row: &Value| row["duration_ns"].as_f64().unwrap_or(0.0) / 1e9;
    let seconds_of = |name| named(name).map_or(0.0, seconds);
    let steady = named(steady).with_context(|| format!("the run has no {steady}"))?;
    let steps = number(&steady["steps"])?;
    let spans = steady["spans"].as_array().into_iter().flatten();
    let busy: f64 = spans.flat_map(|span| span["steps"].as_array()).flatten().map(seconds).sum();
    Ok(Outcome {
        text,
        seconds: seconds(&report["total"]),
        load_seconds: seconds_of("load") + seconds_of("warmup"),
        prefill_seconds: seconds_of("prefill"),
        steps_a_second: steps / busy,
        mib_a_step: number(&steady["loaded_bytes"])? / steps / MIB,
    })
}
