//! Granite at three limits: against the kernel, against other policies, and against `fit`.

use anyhow::Result;
use serde_json::Value;

use super::{Comparison, MIXTURE, PROMPTS, llama, trace};
use crate::{
    json::{MIB, number},
    spread::{Spread, Targets},
    workbench::Workbench,
};

/// Each limit, in `fit`'s order, with the speed-up that the pager must reach.
const LIMITS: [(&str, f64); 3] = [("30%", 2.0), ("50%", 4.0), ("70%", 3.0)];

pub fn run(workbench: &Workbench, targets: &mut Targets) -> Result<()> {
    let commands = PROMPTS.map(|prompt| llama(MIXTURE, prompt));
    let (mut fits, mut ample) = (Vec::new(), Vec::new());
    for (index, command) in commands.iter().enumerate() {
        workbench.copy_if_model(MIXTURE)?;
        workbench.cache_models(command)?;
        let options = format!("-o ample-{index}.trace --experts --calibrate");
        ample.push(trace(workbench, &options, command, "decode")?);
        workbench.output(&format!(
            "faultscope fit ample-{index}.trace --at 30% --at 50% --at 70% --json fit.json"
        ))?;
        fits.push(workbench.json("fit.json")?);
    }
    let unlimited = Spread::of(ample.iter().map(|run| run.steps_per_second));
    println!("\n{MIXTURE}: {unlimited} tokens/s with ample memory");
    for (point, (limit, least_gain)) in LIMITS.into_iter().enumerate() {
        println!("at {limit}");
        let runs = Comparison::of(workbench, limit, &commands, "decode")?;
        let predicted = |policy: &str, key: &str, scale: f64| -> Result<Vec<f64>> {
            let of = |fit: &Value| {
                let point = &fit["points"][point];
                Ok(number(&point.get(policy).unwrap_or(point)[key]["expected"])? / scale)
            };
            fits.iter().map(of).collect()
        };
        let bytes = |policy| predicted(policy, "reloaded_bytes_per_token", MIB);
        let speed = |policy| predicted(policy, "tokens_per_second", 1.0);
        let of_next_prompt = |mut figures: Vec<f64>| {
            figures.rotate_left(1);
            figures
        };
        let gain = runs.show("tokens/s", |run| run.steps_per_second);
        runs.show("MiB a token", |run| run.mib_per_step);
        let prefill = runs.show("prefill seconds", |run| run.prefill_seconds);
        let load = runs.show("load seconds", |run| run.load_seconds);
        let [[kernel_mib, kernel_speed], [pager_mib, pager_speed]] = [&runs.kernel, &runs.pager]
            .map(|runs| {
                [
                    Vec::from_iter(runs.iter().map(|run| run.mib_per_step)),
                    runs.iter().map(|run| run.steps_per_second).collect(),
                ]
            });
        let over_lru = Spread::of_ratios(&pager_mib, &bytes("least_recent")?);
        let fit_error = Spread::of_ratios(&of_next_prompt(bytes("pinned")?), &pager_mib);
        println!("  the pager's bytes over LRU's: {over_lru}");
        println!(
            "  the optimum: {:.0} MiB a token and {} tokens/s, of which the pager reaches {}",
            Spread::of(bytes("optimum")?),
            Spread::of(speed("optimum")?),
            Spread::of_ratios(&pager_speed, &speed("optimum")?)
        );
        println!(
            "  `fit` of another prompt over the measurement: pager's bytes {fit_error} and speed {}; kernel's bytes {} and speed {}",
            Spread::of_ratios(&of_next_prompt(speed("pinned")?), &pager_speed),
            Spread::of_ratios(&of_next_prompt(bytes("kernel")?), &kernel_mib),
            Spread::of_ratios(&of_next_prompt(speed("kernel")?), &kernel_speed),
        );
        let is_as_ample = runs.pager.iter().zip(&ample).all(|(run, ample)| run.text == ample.text);
        let checks = [
            (gain.median >= least_gain, format!("{least_gain}× as fast")),
            (is_as_ample && runs.has_same_text(), "the same text".to_owned()),
            (over_lru.median <= 1.1, "at most 10% more bytes than LRU".to_owned()),
            (prefill.median <= 1.0, "prefill no slower".to_owned()),
            (load.median <= 1.0, "load no slower".to_owned()),
            ((fit_error.median - 1.0).abs() <= 0.15, "`fit` within 15%".to_owned()),
        ];
        checks
            .iter()
            .for_each(|(is_met, target)| targets.check(*is_met, &format!("at {limit}, {target}")));
    }
    Ok(())
}
