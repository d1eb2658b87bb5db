//! What sampling the registers costs, and whether memory's speed is measured rightly.

use anyhow::{Result, ensure};

use super::Bench;
use crate::{
    engines::LLAMA_F5E6915,
    json::{number, phase},
    spread::Spread,
};

const MODEL: &str = "smollm2-360m-q8_0.gguf";
const TASK: &str = "-p Once -c 512 -n 256 -no-cnv -t 2 --temp 0 --ignore-eos";
/// A sample's cost is the slope between these rates, in which all fixed costs cancel.
const RATES: [u32; 2] = [1000, 10_000];
const STREAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/native/stream.c");

impl Bench {
    /// Half a percent is far less than an engine's time varies by. So a sample's cost is measured at
    /// high rates, with the tool's own time, and multiplied by the samples that the default takes.
    pub fn sampling(&mut self) -> Result<()> {
        self.workbench.copy_if_model(MODEL)?;
        let work = format!("{} open:{MODEL} map digest:250000", self.which("known-access")?);
        let tools: [fn(u32) -> String; 2] = [
            |rate| format!("faultscope trace --quiet -o run.trace --sample-rate {rate}"),
            |rate| {
                format!(
                    "perf record -q -o perf.data -e task-clock/period={}/u --user-regs",
                    1_000_000_000 / rate
                )
            },
        ];
        let mut costs_ns = [Vec::new(), Vec::new()];
        for _ in 0..self.rounds * 2 {
            for (tool, costs_ns) in tools.iter().zip(&mut costs_ns) {
                let [low, high] =
                    RATES.map(|rate| self.cpu_seconds(&format!("{} -- {work}", tool(rate))));
                let (low, high, alone) = (low?, high?, self.cpu_seconds(&work)?);
                // The timers count the time that samples take, too.
                let samples =
                    (alone + high - low) * f64::from(RATES[1]) - alone * f64::from(RATES[0]);
                costs_ns.push((high - low) * 1e9 / samples);
            }
        }
        let [ours, perfs] = costs_ns.map(Spread::of);
        println!("A sample of the registers: {ours:.0} ns, and {perfs:.0} ns with perf");
        self.targets
            .check(ours.median <= perfs.high, "a sample costs no more than perf's, within noise");

        let llama = format!(
            "{} -m {MODEL} {TASK}",
            LLAMA_F5E6915.pinned_program("llama-completion")?.display()
        );
        for (how, options, limit) in [("a recipe", "", 0.5), ("the scan", "--no-recipes", 2.0)] {
            let shares = (0..self.rounds.min(3)).map(|_| {
                self.workbench.output(&format!(
                    "faultscope trace -o run.trace --json run.json {options} -- {llama}"
                ))?;
                let total = &self.workbench.json("run.json")?["total"];
                let samples = number(&total["cpu_profile"]["samples"])?;
                let [cpu_ns, bytes] = [number(&total["cpu_ns"])?, self.file_bytes("run.trace")?];
                Ok((100.0 * samples * ours.median / cpu_ns, (samples * 1e9 / cpu_ns, bytes / 1e3)))
            });
            let (shares, (rates, sizes)): (Vec<_>, (Vec<_>, Vec<_>)) =
                shares.collect::<Result<_>>()?;
            let [share, rate, size] = [shares, rates, sizes].map(Spread::of);
            println!(
                "  llama.cpp with steps from {how}: {rate:.0} samples a second add {share:.2}%; the trace has {size:.0} kB"
            );
            self.targets.check(
                share.median < limit,
                &format!("with steps from {how}, sampling adds under {limit}%"),
            );
        }
        Ok(())
    }

    pub fn memory_speed(&mut self) -> Result<()> {
        self.workbench.copy_if_model(MODEL)?;
        self.workbench.output(&format!("cc -O3 -march=native -fopenmp -o stream {STREAM}"))?;
        for threads in [1, 2] {
            let llama = LLAMA_F5E6915.pinned_program("llama-completion")?;
            let work = format!("{} -m {MODEL} {TASK} -n 48 -t {threads}", llama.display());
            let rounds = (0..self.rounds * 3).map(|_| {
                self.workbench
                    .output(&format!("faultscope trace -o run.trace --json run.json -- {work}"))?;
                let report = self.workbench.json("run.json")?;
                let timed = &phase(&report, "decode")["memory_use"];
                ensure!(timed["threads"] == threads, "memory was timed on other threads: {timed}");
                let ours = number(&timed["memory_bytes_per_second"])?;
                Ok((
                    ours / 1e9,
                    self.printed_numbers(&format!("OMP_NUM_THREADS={threads} ./stream"))?[0] / 1e9,
                ))
            });
            let (ours, reference): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
            let ratio = Spread::of_ratios(&ours, &reference);
            println!(
                "Memory on {threads}: {} GB/s, and {} by a plain loop: {ratio:.2} times",
                Spread::of(ours),
                Spread::of(reference)
            );
            self.targets.check(
                (ratio.median - 1.0).abs() <= 0.15,
                "memory's speed is within 15% of the reference",
            );
        }
        Ok(())
    }
}
