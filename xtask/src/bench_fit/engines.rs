//! Checks that `fit`'s RAM figure is enough and not excessive, also for engines that copy weights.

use anyhow::Result;

use crate::{
    engines::{Engine, LLAMA_F5E6915, ONNX_RUNTIME, PYTORCH, Release},
    json::{MIB, items, number},
    models,
    spread::Targets,
    workbench::Workbench,
};

const LLAMA: &str = "llama-completion -p Once -n 9 -c 256 -no-cnv -t 2 --temp 0 --ignore-eos -m";
/// llama.cpp must then run with a context of this length, and a prompt that nearly fills it.
const LONGER_TOKENS: usize = 4 * 256;
const RUNS: [(&str, &Engine, &str, &str); 4] = [
    ("llama.cpp, mapped", &LLAMA_F5E6915, LLAMA, "smollm2-135m-q8_0.gguf"),
    ("llama.cpp, repacked", &LLAMA_F5E6915, LLAMA, "smollm2-135m-q4_0.gguf"),
    ("ONNX Runtime", &ONNX_RUNTIME, "python onnx_embed.py", "minilm/whole.onnx"),
    ("PyTorch, float32", &PYTORCH, "python transformers_text.py", "smollm2-135m float32"),
];
/// Smaller limits are tried in steps of this many percent, down to `LEAST_PERCENT`.
const STEP_PERCENT: usize = 3;
const LEAST_PERCENT: u32 = 79;
const MOST_EXCESS: f64 = 1.10;

pub fn run(workbench: &Workbench, rounds: u32, targets: &mut Targets) -> Result<()> {
    models::for_onnx_runtime()?;
    workbench.add_python_scripts()?;
    for (name, engine, start, model) in RUNS {
        let program = start.split(' ').next().unwrap_or_default();
        let programs = engine.install(Release::Pinned, program)?.prefix.join("bin");
        let command = format!("{}/{start} {model}", programs.display());
        // This run also caches the engine's code outside any limit.
        workbench.output(&format!("faultscope trace -o run.trace -- {command}"))?;
        let (option, command) = if start == LLAMA {
            let prompt = vec!["word"; LONGER_TOKENS - 24].join(" ");
            let longer = command.replace("-p Once", &format!("-p '{prompt}'"));
            (
                format!("--context {LONGER_TOKENS}"),
                longer.replace("-c 256", &format!("-c {LONGER_TOKENS}")),
            )
        } else {
            (String::new(), command)
        };
        workbench
            .output(&format!("faultscope fit run.trace --no-calibrate --json fit.json {option}"))?;
        let needed = number(&workbench.json("fit.json")?["ram_needed_bytes"])?;
        let suffices =
            |percent: u32| runs_well(workbench, &command, needed * f64::from(percent) / 100.0);
        let outcomes = (0..rounds).map(|_| suffices(100)).collect::<Result<Vec<_>>>()?;
        let survived = outcomes.into_iter().filter(|&ran_well| ran_well).count();
        let mut lowest = 100;
        for percent in (LEAST_PERCENT..=100).rev().step_by(STEP_PERCENT).skip(1) {
            if !suffices(percent)? {
                break;
            }
            lowest = percent;
        }
        println!(
            "{name}: {:.1} MiB was enough {survived} times in {rounds}; {lowest}% of that was the least",
            needed / MIB
        );
        targets.check(
            survived == rounds as usize && f64::from(lowest) * MOST_EXCESS >= 100.0,
            &format!("{name} runs in fit's RAM, which is at most 10% above the least"),
        );
    }
    Ok(())
}

/// Whether the command escapes the OOM killer, and re-reads under 1% of the models per step.
fn runs_well(workbench: &Workbench, command: &str, limit_bytes: f64) -> Result<bool> {
    let traced = format!(
        "faultscope trace --quiet -o run.trace --json run.json --memory-limit {limit_bytes:.0} -- {command}"
    );
    let status = workbench.as_root(&traced)?.ignore_status().output()?.status;
    let report = workbench.json("run.json")?;
    if report["killed_for_memory"] == true {
        return Ok(false);
    }
    anyhow::ensure!(status.success(), "{traced} failed");
    let model_bytes: f64 =
        items(&report["files"]).filter_map(|file| file["size_bytes"].as_f64()).sum();
    let work = items(&report["phases"]).filter(|phase| phase["role"] == "working");
    let steady = work.max_by_key(|phase| phase["steps"].as_u64()).unwrap_or(&report["total"]);
    Ok(number(&steady["reloaded_bytes"])? / number(&steady["steps"])? < model_bytes / 100.0)
}
