//! The overhead on llama.cpp, with a warm page cache and under a memory limit.

use anyhow::{Context, Result, ensure};

use super::{
    Bench,
    peers::{PERF_FAULTS, PERF_PAGE_CACHE, Tool},
};
use crate::{
    bench_loader::llama_rate_in,
    engines::LLAMA_F5E6915,
    json::{self, MIB, number},
    spread::Spread,
};

const MODEL: &str = "smollm2-360m-q8_0.gguf";
const TASK: &str = "-p Once -c 512 -no-cnv -t 2 --temp 0 --ignore-eos";
const LONG_PROMPT_TOKENS: usize = 1900;
/// A sample with one of these on its stack is time that the kernel spent for a tracer.
const HOOKS: [&str; 11] = [
    "bpf_",
    "perf_trace_",
    "perf_tp_event",
    "__perf_sw_event",
    "perf_swevent_event",
    "__traceiter_",
    "uprobe",
    "exc_debug",
    "exc_int3",
    "ptrace_",
    "perf_event_task_sched",
];
/// Runs a command inside a memory limit with next to no tracing of its own.
const ONLY_LIMITING: &str =
    "faultscope trace -o outer.trace --json outer.json --backend proc --working-set off";

impl Bench {
    /// The overhead on llama.cpp f5e6915, where each token of a batch is a probed call: with uprobes
    /// and with breakpoints, in decode and over a long prompt.
    pub fn warm_decode(&mut self) -> Result<()> {
        let program = LLAMA_F5E6915.pinned_program("llama-completion")?;
        self.workbench.copy_if_model(MODEL)?;
        let llama = format!("{} -m {MODEL} -n 128 {TASK}", program.display());
        self.workbench.output(&llama)?;
        let rate = |tool: Tool| llama_rate_in(&self.workbench.output(&tool.wrap(&llama))?.1);
        let rates = self.in_turn(self.rounds, rate)?;
        println!(
            "llama.cpp, warm: decode time against untraced, which ran at {:.1} tokens/s",
            Spread::of(rates[0].clone())
        );
        (1..4).for_each(|tool| {
            println!("  {:?}: {:.3}", Tool::ALL[tool], Spread::of_ratios(&rates[0], &rates[tool]))
        });
        let prompt = vec!["word"; LONG_PROMPT_TOKENS].join(" ");
        let long = format!("{llama} -c {} -n 1 -p '{prompt}'", LONG_PROMPT_TOKENS + 64);
        for (how, options) in
            [("uprobes", ""), ("breakpoints", "--backend perf --phase-source breakpoints")]
        {
            for (phase, command) in [("decode", &llama), ("prefill", &long)] {
                let [cpu, held] = self.warm_shares(options, command, phase)?;
                println!(
                    "  {phase} by {how}: tracing takes {cpu}% of the engine's CPU time, and holds it for {held}% of the time"
                );
                let target = format!(
                    "warm {phase} by {how} is slowed by under 1%, by CPU time and by time held"
                );
                self.targets.check(cpu.median.max(held.median) < 1.0, &target);
            }
        }
        Ok(())
    }

    /// Tracing's percentage of the engine's CPU time, and the percentage of `phase` for which the
    /// engine was stopped. `phase` must take most of the command's time.
    fn warm_shares(&self, options: &str, command: &str, phase: &str) -> Result<[Spread; 2]> {
        let shares = (0..self.rounds.min(3)).map(|_| {
            let traced =
                format!("faultscope trace -o run.trace --json run.json {options} -- {command}");
            // A prompt's batch is filled before its step begins, so prefill needs the whole run.
            let (in_kernel, own) = self.cpu_shares(&traced, phase == "decode")?;
            let report = self.workbench.json("run.json")?;
            let row = json::phase(&report, phase);
            ensure!(!row.is_null(), "no {phase}");
            Ok((in_kernel + own, 100.0 * number(&row["held_ns"])? / number(&row["duration_ns"])?))
        });
        let (cpu, held): (Vec<_>, Vec<_>) = shares.collect::<Result<_>>()?;
        Ok([cpu, held].map(Spread::of))
    }

    pub fn limited_decode(&mut self) -> Result<()> {
        let llama = format!("{} -m {MODEL} -n 16 {TASK}", self.which("llama-completion")?);
        let limit = format!("--model {MODEL} --memory-limit 80%");
        let traced = format!("faultscope trace -o run.trace --json run.json {limit} -- {llama}");
        let mut figures: [Vec<f64>; 6] = Default::default();
        let mut lost = 0.0;
        for _ in 0..self.rounds.min(5) {
            let (in_kernel, own) = self.cpu_shares(&traced, false)?;
            let report = self.workbench.json("run.json")?;
            let total = &report["total"];
            let pages = (number(&total["loaded_bytes"])? + number(&total["evicted_bytes"])?)
                / number(&report["system"]["page_size"])?;
            lost += number(&report["lost_events"])?;
            self.workbench.output(&format!("{ONLY_LIMITING} {limit} -- {llama}"))?;
            let read = [total, &self.workbench.json("outer.json")?["total"]]
                .map(|total| number(&total["rusage"]["read_bytes"]).map(|bytes| bytes / MIB));
            let [with, without] = read;
            let row = [
                in_kernel,
                own,
                in_kernel + own,
                pages / number(&total["duration_ns"])? * 1e9,
                with?,
                without?,
            ];
            figures.iter_mut().zip(row).for_each(|(all, one)| all.push(one));
        }
        let [in_kernel, own, both, pages, with, without] = figures.map(Spread::of);
        println!(
            "llama.cpp at an 80% limit, with {pages:.0} pages a second entering or leaving the cache"
        );
        println!(
            "  of the engine's CPU time: {in_kernel}% in the kernel's hooks and programs, {own}% in faultscope, {both}% in all"
        );
        println!(
            "  MiB read: {with:.0} traced, {without:.0} with counters only; {lost} events lost"
        );
        self.targets.check(
            both.median < 2.0 && lost == 0.0,
            "under 2% of the target's CPU time, and nothing lost",
        );
        self.targets.check(
            with.low <= without.high && without.low <= with.high,
            "bytes read are unchanged within noise",
        );

        // perf's own file would fill the limit with dirty pages, so perf runs outside the cgroup.
        let perf = format!(
            "perf record -q -o perf.data {PERF_FAULTS} {PERF_PAGE_CACHE} -- {ONLY_LIMITING} {limit} -- {llama}"
        );
        let (in_kernel, _) = self.cpu_shares(&perf, false)?;
        let [ours, theirs] = [self.file_bytes("run.trace")?, self.file_bytes("perf.data")?];
        println!(
            "  Perf, once: {in_kernel:.2}% in the kernel's hooks; its file has {:.1} MB against {:.2} MB, {:.0} times",
            theirs / 1e6,
            ours / 1e6,
            theirs / ours
        );
        self.targets
            .check(theirs >= 20.0 * ours, "short of memory, the trace is a twentieth of perf's");
        Ok(())
    }

    /// Profiles a traced run with perf. Returns the samples in the kernel's tracing hooks and in
    /// faultscope, as percentages of the engine's other samples, over its run or the last half.
    fn cpu_shares(&self, command: &str, last_half: bool) -> Result<(f64, f64)> {
        self.workbench.output(&format!(
            "perf record -q -o cpu.data -e cpu-clock -F 2999 -g --kernel-callchains -- {command}"
        ))?;
        let (stacks, _) = self.workbench.output("perf script -i cpu.data -F comm,ip,sym")?;
        let samples = Vec::from_iter(stacks.split("\n\n").map(str::trim_start));
        let is_engine = |sample: &&str| sample.starts_with("llama");
        let first = samples.iter().position(is_engine).context("the engine was not sampled")?;
        let last = samples.iter().rposition(is_engine).unwrap_or(first);
        let during = &samples[if last_half { first.midpoint(last) } else { first }..=last];
        let count = |wanted: &dyn Fn(&&str) -> bool| {
            during.iter().filter(|sample| wanted(sample)).count() as f64
        };
        let hooks =
            count(&|sample| is_engine(sample) && HOOKS.iter().any(|hook| sample.contains(hook)));
        let engine = count(&is_engine) - hooks;
        Ok((
            100.0 * hooks / engine,
            100.0 * count(&|sample| sample.starts_with("faultscope")) / engine,
        ))
    }
}
