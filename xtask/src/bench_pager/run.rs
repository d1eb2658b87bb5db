//! One traced run, and its figures.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    json::{MIB, items, number, phase},
    workbench::Workbench,
};

pub struct Outcome {
    pub text: String,
    pub seconds: f64,
    pub load_seconds: f64,
    pub prefill_seconds: f64,
    /// This field and the next cover only the repeated phase, such as `decode`.
    pub steps_per_second: f64,
    pub mib_per_step: f64,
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
    let seconds = |row: &Value| row["duration_ns"].as_f64().unwrap_or(0.0) / 1e9;
    let seconds_of = |name| seconds(phase(&report, name));
    ensure!(!phase(&report, steady).is_null(), "the run has no {steady}");
    let steady = phase(&report, steady);
    let steps = number(&steady["steps"])?;
    let busy: f64 =
        items(&steady["spans"]).flat_map(|span| items(&span["steps"])).map(seconds).sum();
    Ok(Outcome {
        text,
        seconds: seconds(&report["total"]),
        load_seconds: seconds_of("load") + seconds_of("warmup"),
        prefill_seconds: seconds_of("prefill"),
        steps_per_second: steps / busy,
        mib_per_step: number(&steady["loaded_bytes"])? / steps / MIB,
    })
}
