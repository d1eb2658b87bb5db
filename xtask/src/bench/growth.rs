//! How the overhead scales with the target's mappings, heap, opened files and child processes.

use std::fs;

use anyhow::Result;

use super::{Bench, peers::Tool};
use crate::{engines::PYTORCH, spread::Spread};

const PIECE_KIB: u64 = 64;
const BOUNDARIES: usize = 10;
const OPENS: u64 = 20_000;
const CHILDREN: u64 = 500;
const CALLS: u64 = 2_000_000;

impl Bench {
    pub fn growth(&mut self) -> Result<()> {
        self.unmaps()?;
        self.boundaries()?;
        self.opens()?;
        self.children()?;
        self.imports()?;
        self.bystanders()
    }

    fn unmaps(&mut self) -> Result<()> {
        let seconds = |count: u64| {
            fs::File::create(self.workbench.path("pieces.mnn"))?
                .set_len((count * PIECE_KIB) << 10)?;
            let actions =
                format!("open:pieces.mnn map-pieces:{count}:{PIECE_KIB} scan-pieces:{count}");
            let traced = Tool::Faultscope
                .wrap(&format!("known-access {actions} say-now-ns unmap-pieces say-now-ns"));
            self.median_of(|| {
                let times = self.printed_numbers(&traced)?;
                Ok((times[1] - times[0]) / 1e9)
            })
        };
        let (usual, tenfold) = (seconds(1000)?, seconds(10_000)?);
        println!("Unmapping 1,000 mappings of a model: {usual:.3} s; 10,000: {tenfold:.3} s");
        self.targets.check(
            usual.median < 0.2 && tenfold.median < 15.0 * usual.median,
            "linear, and 1,000 in under 0.2 s",
        );
        Ok(fs::remove_file(self.workbench.path("pieces.mnn"))?)
    }

    fn boundaries(&mut self) -> Result<()> {
        let (load, phases) = (self.fault_loop(1)?, "phase:decode ".repeat(BOUNDARIES));
        let milliseconds = |heap_mib: u64| {
            let actions =
                format!("phase:prefill allocate:{heap_mib} say-now-ns {phases} say-now-ns");
            self.median_of(|| {
                let times =
                    self.printed_numbers(&Tool::Faultscope.wrap(&format!("{load} {actions}")))?;
                Ok((times[2] - times[1]) / 1e6 / BOUNDARIES as f64)
            })
        };
        let (small, large, tenfold) = (milliseconds(16)?, milliseconds(200)?, milliseconds(2000)?);
        println!(
            "A phase boundary, in ms: {small:.1} with 16 MiB of heap, {large:.1} with 200, {tenfold:.1} with 2000"
        );
        self.targets.check(
            tenfold.median < 2.0 * small.median,
            "a boundary's cost is independent of the heap",
        );
        Ok(())
    }

    fn opens(&mut self) -> Result<()> {
        for count in [OPENS, 10 * OPENS] {
            let command = format!("known-access open-often:{count}");
            let each_us = |tool: Tool| {
                Ok(self.printed_numbers(&tool.wrap(&command))?[0] / 1e3 / count as f64)
            };
            let [untraced, traced] = self.alternating(each_us)?;
            let ratio = Spread::of_ratios(&traced, &untraced);
            println!(
                "{count} opens of a small file: {:.2} µs each untraced, {ratio} times that traced",
                Spread::of(untraced)
            );
            self.targets.check(ratio.median < 2.0, "opening other files does not stop the target");
        }
        Ok(())
    }

    fn children(&mut self) -> Result<()> {
        let script = format!(
            "began=$(date +%s%N); for _ in $(seq {CHILDREN}); do /bin/true; done\n\
             echo $(($(date +%s%N) - began))"
        );
        fs::write(self.workbench.path("children.sh"), script)?;
        let seconds = |tool: Tool| Ok(self.printed_numbers(&tool.wrap("sh children.sh"))?[0] / 1e9);
        let [untraced, traced] = self.alternating(seconds)?;
        let ratio = Spread::of_ratios(&traced, &untraced);
        println!(
            "{CHILDREN} short children: {:.2} s untraced, {ratio} times that traced",
            Spread::of(untraced)
        );
        self.targets.check(ratio.median < 1.5, "short children take under 1.5 times as long");
        Ok(())
    }

    fn imports(&mut self) -> Result<()> {
        let python = PYTORCH.pinned_program("python")?;
        let command = format!("{} -c 'import torch, transformers'", python.display());
        self.workbench.output(&command)?;
        let [untraced, traced] = self.alternating(|tool| self.cpu_seconds(&tool.wrap(&command)))?;
        let ratio = Spread::of_ratios(&traced, &untraced);
        println!(
            "Importing torch and transformers: {:.2} s of CPU untraced, {ratio} times that with faultscope's own",
            Spread::of(untraced)
        );
        self.targets.check(ratio.median < 1.1, "Python's imports take under 1.1 times the CPU");
        Ok(())
    }

    fn bystanders(&mut self) -> Result<()> {
        let sleep = self.which("sleep")?;
        let each_ns = |tool: Tool| {
            let mut tracer = self.quiet(&tool.wrap(&format!("{sleep} 2")))?.spawn()?;
            std::thread::sleep(std::time::Duration::from_millis(500));
            let time_ns = self.printed_numbers(&format!("known-access call-often:{CALLS}"))?[0];
            tracer.wait()?;
            Ok(time_ns / CALLS as f64)
        };
        let [untraced, traced] = self.alternating(each_ns)?;
        let added = Spread::of(traced.iter().zip(&untraced).map(|(with, without)| with - without));
        println!(
            "Another process's system call: {:.0} ns, and {added:.0} more while faultscope records",
            Spread::of(untraced)
        );
        Ok(())
    }

    /// The figures of untraced runs, and of traced ones.
    fn alternating(&self, measure: impl Fn(Tool) -> Result<f64>) -> Result<[Vec<f64>; 2]> {
        let pairs =
            (0..self.rounds).map(|_| Ok((measure(Tool::Untraced)?, measure(Tool::Faultscope)?)));
        pairs.collect::<Result<(Vec<_>, Vec<_>)>>().map(Into::into)
    }

    fn median_of(&self, measure: impl Fn() -> Result<f64>) -> Result<Spread> {
        Ok(Spread::of((0..self.rounds.min(3)).map(|_| measure()).collect::<Result<Vec<_>>>()?))
    }
}
