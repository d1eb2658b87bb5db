//! `cargo xtask bench-fit`: checks `fit`'s predictions and `--pin auto` on real engines.

mod engines;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    json::{MIB, number, phase},
    models,
    spread::{Spread, Targets},
    tools,
    workbench::Workbench,
};

const MODELS: [&str; 2] = ["smollm2-360m-q8_0.gguf", "smollm2-135m-f16.gguf"];
const TASK: &str = "-p 'Once upon a time' -n 17 -c 512 -no-cnv -t 2 --temp 0 --ignore-eos";
/// Each memory limit, with the speed-up that pinning must reach there, if any.
const PINNED: [(&str, Option<f64>); 2] = [("80%", Some(1.5)), ("100%", None)];

#[derive(clap::Args)]
pub struct Args {
    /// How many times to repeat each measurement
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Check only `fit`'s RAM figure, on each engine
    #[arg(long)]
    only_ram: bool,
}

struct Bench<'a> {
    workbench: &'a Workbench,
    command: String,
    rounds: u32,
}

struct Decode {
    reloaded_mib: f64,
    tokens_per_second: f64,
    text: String,
}

pub fn run(args: &Args) -> Result<()> {
    models::run(&models::Args { all: true })?;
    let workbench = Workbench::open(&tools::cache_dir()?.join("bench"))?;
    let mut targets = Targets::default();
    engines::run(&workbench, args.rounds, &mut targets)?;
    for model in MODELS.into_iter().filter(|_| !args.only_ram) {
        let bench = Bench {
            workbench: &workbench,
            command: format!("llama-completion -m {model} {TASK}"),
            rounds: args.rounds,
        };
        // The first run caches the engine's code outside any limit.
        bench.decode("")?;
        let ample = bench.decode("--calibrate")?;
        workbench.output(
            "faultscope fit run.trace --at 50% --at 65% --at 80% --at 100% --json fit.json",
        )?;
        let (fit, size_mib) =
            (workbench.json("fit.json")?, workbench.path(model).metadata()?.len() as f64 / MIB);
        println!(
            "\n{model}: {size_mib:.1} MiB, {:.1} tokens/s with ample memory; medians (range) of {}",
            ample.tokens_per_second, args.rounds
        );
        bench.threshold(&fit, size_mib, &mut targets)?;
        bench.predictions(&fit, &mut targets)?;
        bench.pinning(&fit, &ample.text, &mut targets)?;
    }
    targets.finish()
}

impl Bench<'_> {
    /// A run that is killed fails the benchmark.
    fn decode(&self, options: &str) -> Result<Decode> {
        let (text, _) = self.workbench.output(&format!(
            "faultscope trace -o run.trace --json run.json {options} -- {}",
            self.command
        ))?;
        let report = self.workbench.json("run.json")?;
        let decode = phase(&report, "decode");
        ensure!(!decode.is_null(), "no decode");
        let reloaded_mib = number(&decode["reloaded_bytes"])? / number(&decode["tokens"])? / MIB;
        Ok(Decode { reloaded_mib, tokens_per_second: number(&decode["tokens_per_second"])?, text })
    }

    fn repeated(&self, options: &str) -> Result<Vec<Decode>> {
        (0..self.rounds).map(|_| self.decode(options)).collect()
    }

    /// The true threshold is the lowest limit, in 1% steps, at which a token re-reads under 1%.
    fn threshold(&self, fit: &Value, size_mib: f64, targets: &mut Targets) -> Result<()> {
        let needed = number(&fit["ram_needed_bytes"])?;
        let limit =
            |percent: u32| format!("--memory-limit {:.0}", needed * f64::from(percent) / 100.0);
        let at_needed = Spread::of(
            self.repeated(&limit(100))?.iter().map(|run| 100.0 * run.reloaded_mib / size_mib),
        );
        let mut lowest = 100;
        while lowest > 80 && self.decode(&limit(lowest - 1))?.reloaded_mib < size_mib / 100.0 {
            lowest -= 1;
        }
        println!(
            "RAM needed: {:.1} MiB, where a token re-reads {at_needed}% of the model; true threshold {lowest}% of that",
            needed / MIB
        );
        targets.check(
            at_needed.median < 1.0 && 100 * 100 <= 110 * lowest,
            "enough, and at most 10% above the threshold",
        );
        Ok(())
    }

    fn predictions(&self, fit: &Value, targets: &mut Targets) -> Result<()> {
        for (index, limit) in ["50%", "65%", "80%"].into_iter().enumerate() {
            let (point, runs) =
                (&fit["points"][index], self.repeated(&format!("--memory-limit {limit}"))?);
            let predicted = (
                number(&point["reloaded_bytes_per_token"]["expected"])? / MIB,
                number(&point["tokens_per_second"]["expected"])?,
            );
            let bytes = Spread::of(runs.iter().map(|run| run.reloaded_mib));
            let speed = Spread::of(runs.iter().map(|run| run.tokens_per_second));
            let [bytes_off, speed_off] = [bytes.median / predicted.0, speed.median / predicted.1]
                .map(|ratio| 100.0 * (ratio - 1.0));
            println!(
                "{limit}: MiB a token {:.0} predicted, {bytes:.0} measured, {bytes_off:+.0}%; tokens/s {:.2} predicted, {speed} measured, {speed_off:+.0}%",
                predicted.0, predicted.1
            );
            targets.check(
                bytes_off.abs() <= 15.0 && speed_off.abs() <= 30.0,
                &format!("at {limit}, bytes within 15% and speed within 30%"),
            );
        }
        Ok(())
    }

    fn pinning(&self, fit: &Value, text: &str, targets: &mut Targets) -> Result<()> {
        for (index, (limit, speed_up)) in (2..).zip(PINNED) {
            let pair = |_| {
                ["", "--pin auto"].map(|pin| self.decode(&format!("--memory-limit {limit} {pin}")))
            };
            let pairs = (0..self.rounds).map(pair).map(|[plain, pinned]| Ok((plain?, pinned?)));
            let (plain, pinned): (Vec<_>, Vec<_>) = pairs.collect::<Result<_>>()?;
            let least =
                number(&fit["points"][index]["pinned"]["reloaded_bytes_per_token"]["low"])? / MIB;
            let bytes = Spread::of(pinned.iter().map(|run| run.reloaded_mib));
            let [before, after] = [&plain, &pinned]
                .map(|runs| Spread::of(runs.iter().map(|run| run.tokens_per_second)));
            let ratio = after.median / before.median;
            println!(
                "{limit} pinned: MiB a token {bytes:.0}, least possible {least:.0}; tokens/s {after:.1} against {before:.1}, {ratio:.1}×"
            );
            targets.check(
                bytes.median <= least + 32.0,
                &format!("pinned at {limit}, within 32 MiB of the least"),
            );
            targets.check(
                pinned.iter().all(|run| run.text == text),
                &format!("pinned at {limit}, the same text"),
            );
            speed_up.into_iter().for_each(|least| {
                targets.check(ratio >= least, &format!("pinned at {limit}, {least}× as fast"))
            });
        }
        Ok(())
    }
}
