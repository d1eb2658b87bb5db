//! How fast `report` is, and how it grows with the trace and the model.

use std::fs;

use anyhow::Result;

use super::{Bench, peers::Tool};
use crate::spread::Spread;

const MILLION: u64 = 1_000_000;
const TENSORS: u64 = 1000;
const REPORT: &str = "faultscope report run.trace";

impl Bench {
    pub fn reports(&mut self) -> Result<()> {
        let command = self.fault_loop(MILLION)?;
        [Tool::Faultscope, Tool::Perf]
            .iter()
            .try_for_each(|tool| self.seconds(&tool.wrap(&command)).map(drop))?;
        let pair =
            |_| Ok((self.seconds(REPORT)?, self.seconds("perf report --stdio -i perf.data")?));
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..self.rounds).map(pair).collect::<Result<_>>()?;
        // Both read the same kernel events, an entry and an exit for each fault.
        let ratio = Spread::of_ratios(&theirs, &ours);
        println!(
            "Reporting a million faults: {:.3} s, and perf report {:.3} s; events a second, {ratio:.1} times perf's",
            Spread::of(ours),
            Spread::of(theirs)
        );
        self.targets.check(ratio.median >= 5.0, "5 times as many events a second as perf report");

        let small = self.report_cost("1 million faults", &command)?;
        let large = self.report_cost("10 million faults", &self.fault_loop(10 * MILLION)?)?;
        self.targets.check(
            large.0 < 12.0 * small.0 && large.1 < 1.5 * small.1,
            "linear time and bounded memory in the events",
        );
        let small = self.report_cost("a sparse 3 GB model", &self.scatter_in_sparse_model(3)?)?;
        let large = self.report_cost("a sparse 30 GB model", &self.scatter_in_sparse_model(30)?)?;
        self.targets.check(
            large.0 < 12.0 * small.0 && large.1 < 1.5 * small.1,
            "linear time and bounded memory in the model's size",
        );
        Ok(fs::remove_file(self.workbench.path("sparse.safetensors"))?)
    }

    /// Traces `command`, and returns the seconds and the peak MiB that its report takes.
    fn report_cost(&self, label: &str, command: &str) -> Result<(f64, f64)> {
        self.seconds(&Tool::Faultscope.wrap(command))?;
        let runs = (0..3).map(|_| self.seconds(REPORT)).collect::<Result<Vec<_>>>()?;
        let (seconds, memory) = (Spread::of(runs), self.peak_mib(REPORT)?);
        println!("  {label}: {seconds:.3} s, {memory:.1} MiB");
        Ok((seconds.median, memory))
    }

    fn scatter_in_sparse_model(&self, gigabytes: u64) -> Result<String> {
        self.write_sparse_model(
            "sparse.safetensors",
            TENSORS,
            gigabytes * 1000 * MILLION / TENSORS,
        )?;
        Ok("known-access open:sparse.safetensors map no-readahead scatter:200000:1".to_owned())
    }
}
