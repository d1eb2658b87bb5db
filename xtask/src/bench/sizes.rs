//! What recording and reporting cost with very many tensors, steps or files.

use std::{fs, io::Write};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Bench, peers::Tool};

const TENSOR_BYTES: u64 = 4096;
const MOST_MIB: f64 = 64.0;
const FILE_TENSORS: u64 = 300;

impl Bench {
    pub fn sizes(&mut self) -> Result<()> {
        for (tensors, is_usual) in [(100_000, true), (1_000_000, false)] {
            self.write_sparse_model("many.safetensors", tensors, TENSOR_BYTES)?;
            // GNU time reports the larger peak of tracer and target, so the target drops its pages.
            let scatters =
                format!(" scatter:5000:1 drop:0:{}", (tensors * TENSOR_BYTES) >> 20).repeat(4);
            let work = format!(
                "phase:load no-readahead{scatters} phase:prefill scan:1:8 phase:decode scan:1:8"
            );
            self.costs(
                &format!("{tensors} tensors"),
                &format!("open:many.safetensors map {work}"),
                is_usual,
            )?;
        }
        for (steps, is_usual) in [(580_000, true), (5_800_000, false)] {
            let actions = format!("open:many.safetensors map phase:decode steps:{steps}");
            self.write_sparse_model("many.safetensors", FILE_TENSORS, TENSOR_BYTES)?;
            self.costs(&format!("{steps} steps"), &actions, is_usual)?;
        }
        fs::remove_file(self.workbench.path("many.safetensors"))?;
        let (few, many) = (self.exports(25)?, self.exports(250)?);
        let is_linear = few.iter().zip(many).all(|(few, many)| many < 12.0 * few);
        self.targets.check(is_linear, "the exports are linear in the files");
        Ok(())
    }

    fn costs(&mut self, label: &str, actions: &str, is_usual: bool) -> Result<()> {
        let recording =
            self.peak_mib(&Tool::Faultscope.wrap(&format!("known-access {actions}")))?;
        let diff = self.peak_mib("faultscope diff run.trace run.trace")?;
        let json = |options: &str| -> Result<_> {
            let memory =
                self.peak_mib(&format!("faultscope report run.trace -o run.json {options}"))?;
            Ok((memory, self.file_bytes("run.json")? / 1e6))
        };
        let (whole, bare) = (json("")?, json("--omit steps,tensors")?);
        println!(
            "{label}: trace and its table {recording:.0} MiB, diff {diff:.0} MiB, JSON {:.0} MiB for {:.0} MB; with --omit, {:.0} MiB for {:.2} MB",
            whole.0, whole.1, bare.0, bare.1
        );
        if is_usual {
            self.targets
                .check(recording.max(bare.0) < MOST_MIB, &format!("{label} in under 64 MiB"));
        }
        Ok(())
    }

    /// The CSV's megabytes with `--omit command`, and the CPU seconds of the CSV and of the HTML.
    fn exports(&self, files: u64) -> Result<[f64; 3]> {
        let names = Vec::from_iter((0..files).map(|number| format!("part-{number}.safetensors")));
        names
            .iter()
            .try_for_each(|name| self.write_sparse_model(name, FILE_TENSORS, TENSOR_BYTES))?;
        let actions =
            String::from_iter(names.iter().map(|name| format!(" open:{name} map scan:0:1")));
        self.seconds(&Tool::Faultscope.wrap(&format!("known-access{actions}")))?;
        let csv = self.cpu_seconds("faultscope report run.trace --omit command -o run.csv")?;
        let html = self.cpu_seconds("faultscope report run.trace -o run.html")?;
        let megabytes = self.file_bytes("run.csv")? / 1e6;
        println!(
            "{files} files: {megabytes:.1} MB of CSV with --omit command in {csv:.2} s, the page in {html:.2} s"
        );
        names.iter().try_for_each(|name| fs::remove_file(self.workbench.path(name)))?;
        Ok([megabytes, csv, html])
    }

    pub fn write_sparse_model(&self, name: &str, tensors: u64, size: u64) -> Result<()> {
        let tensor = |number: u64| {
            let offsets = [number * size, (number + 1) * size];
            (
                format!("layers.{number}.w"),
                json!({ "dtype": "U8", "shape": [size], "data_offsets": offsets }),
            )
        };
        let table = Value::from_iter((0..tensors).map(tensor)).to_string();
        let mut file = fs::File::create(self.workbench.path(name))?;
        file.write_all(&[&(table.len() as u64).to_le_bytes(), table.as_bytes()].concat())?;
        Ok(file.set_len(8 + table.len() as u64 + tensors * size)?)
    }
}
