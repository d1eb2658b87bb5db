//! Granite at three limits: against the kernel, against other policies, and against `fit`.

use anyhow::Result;
use serde_json::Value;

use super::{
    MIXTURE, PROMPTS,
    run::{Machine, Outcome, llama},
    short::{Comparison, figures},
};
use crate::{
    json::{MIB, number},
    spread::{Spread, Targets},
};

/// Each limit in percent, in `fit`'s order, with the speed-up that the pager must reach.
const LIMITS: [(u64, f64); 3] = [(30, 2.0), (50, 4.0), (70, 3.0)];
const MIDDLE_PERCENT: u64 = 50;

pub fn run(machine: &Machine, targets: &mut Targets) -> Result<()> {
    // `fit` times the storage itself, outside the throttle.
    let fits = if machine.rate.is_none() { predictions(machine)? } else { Vec::new() };
    for (point, (percent, least_gain)) in LIMITS.into_iter().enumerate() {
        let is_middle = percent == MIDDLE_PERCENT;
        let (runs, gain) = Comparison::of_llama(machine, (MIXTURE, percent), is_middle, targets)?;
        targets.check(gain.median >= least_gain, &format!("at {percent}%, {least_gain}× as fast"));
        if fits.is_empty() {
            continue;
        }
        compare_with_fit(&runs, &fits, point, targets)?;
        if is_middle {
            let read = Spread::of(figures(&runs.root, Outcome::mib_per_token));
            targets.check(read.median <= 95.0, "at 50%, at most 95 MiB a token");
        }
    }
    Ok(())
}

/// `fit`'s answer for each prompt.
fn predictions(machine: &Machine) -> Result<Vec<Value>> {
    let workbench = machine.workbench;
    let predict = |prompt| {
        let command = llama(MIXTURE, prompt, 64);
        workbench.copy_if_model(MIXTURE)?;
        workbench.cache_models(&command)?;
        workbench.output(&format!(
            "faultscope trace -o ample.trace --experts --calibrate -- {command}"
        ))?;
        workbench
            .output("faultscope fit ample.trace --at 30% --at 50% --at 70% --json fit.json")?;
        workbench.json("fit.json")
    };
    PROMPTS.into_iter().map(predict).collect()
}

fn compare_with_fit(
    runs: &Comparison,
    fits: &[Value],
    point: usize,
    targets: &mut Targets,
) -> Result<()> {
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
    let [[kernel_mib, kernel_speed], [pager_mib, pager_speed]] =
        [&runs.kernel, &runs.root].map(|runs| {
            [Outcome::mib_per_token, Outcome::tokens_per_second].map(|own| figures(runs, own))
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
    let percent = LIMITS[point].0;
    targets
        .check(over_lru.median <= 1.1, &format!("at {percent}%, at most 10% more bytes than LRU"));
    targets
        .check((fit_error.median - 1.0).abs() <= 0.15, &format!("at {percent}%, `fit` within 15%"));
    Ok(())
}
