//! Overhead at its worst, on a loop of minor faults; start-up and shutdown time; memory use.

use std::{fs, os::unix::fs::FileExt, thread, time::Duration};

use anyhow::{Context, Result};

use super::{Bench, peers::Tool};
use crate::{
    json::{MIB, number},
    spread::Spread,
};

const FAULTS: u64 = 500_000;
/// The suffix makes faultscope treat the file as a model, and this format has no header to check.
const LOOP_FILE: &str = "loop.mnn";

impl Bench {
    /// The loop's command. Its file has one cached page per 64 KiB, so fault-around maps no others.
    pub fn fault_loop(&self, faults: u64) -> Result<String> {
        let file = fs::File::create(self.workbench.path(LOOP_FILE))?;
        (0..2048).try_for_each(|block| file.write_all_at(&[7; 4096], block << 16))?;
        file.set_len(2048 << 16)?;
        file.sync_all()?;
        Ok(format!("{} open:{LOOP_FILE} map refault:{faults}:64", self.which("known-access")?))
    }

    /// The nanoseconds that faultscope, perf and bpftrace add to each round of a loop.
    fn added_ns(&self, label: &str, command: &str, count: u64) -> Result<[Spread; 3]> {
        let times = self.in_turn(self.rounds * 2, |tool| {
            let printed = self.printed_numbers(&tool.wrap(command))?;
            Ok(printed[printed.len() - 1] / count as f64)
        })?;
        let added = [1, 2, 3].map(|tool| {
            Spread::of(times[tool].iter().zip(&times[0]).map(|(with, without)| with - without))
        });
        println!("{count} {label}, of {:.0} ns each untraced", Spread::of(times[0].clone()));
        (1..4).for_each(|tool| {
            println!(
                "  {:?}: {} times, {:.0} ns more each",
                Tool::ALL[tool],
                Spread::of_ratios(&times[tool], &times[0]),
                added[tool - 1]
            )
        });
        Ok(added)
    }

    pub fn faults_with_calls(&mut self) -> Result<()> {
        for count in [FAULTS / 10, FAULTS] {
            let command = format!("{} refault-each:{count}", self.fault_loop(1)?);
            let added = self.added_ns("minor faults, each after a system call", &command, count)?;
            self.targets.check(
                added[0].median <= added[2].median,
                "with a call for each fault, no more added time than bpftrace",
            );
        }
        Ok(())
    }

    pub fn minor_faults(&mut self) -> Result<()> {
        let added = self.added_ns("minor faults", &self.fault_loop(FAULTS)?, FAULTS)?;
        self.workbench.output("faultscope report run.trace -o run.json")?;
        let total = &self.workbench.json("run.json")?["total"];
        let kept = number(&total["minor_faults"])? + number(&total["major_faults"])?;
        let [ours, theirs] = [self.file_bytes("run.trace")?, self.file_bytes("perf.data")?]
            .map(|bytes| bytes / FAULTS as f64);
        println!(
            "  {kept} faults kept; bytes a fault: {ours:.1}, and {theirs:.0} in perf's file, {:.0} times",
            theirs / ours
        );
        self.targets.check(
            added[0].median <= added[2].median && kept >= FAULTS as f64,
            "no more added time than bpftrace, keeping every fault",
        );
        self.targets.check(theirs >= 20.0 * ours, "the trace of faults is a twentieth of perf's");
        Ok(())
    }

    pub fn start_and_stop(&mut self) -> Result<()> {
        let times = self.in_turn(self.rounds, |tool| self.seconds(&tool.wrap("/bin/true")))?;
        let [to_perf, to_bpftrace] = [2, 3].map(|peer| Spread::of_ratios(&times[1], &times[peer]));
        println!("Start and stop, in seconds");
        (1..4).for_each(|tool| {
            println!("  {:?}: {:.3}", Tool::ALL[tool], Spread::of(times[tool].clone()))
        });
        println!("  against perf {to_perf}, against bpftrace {to_bpftrace}");
        self.targets.check(
            to_bpftrace.median < 1.0 && to_perf.median <= 0.25,
            "starts and stops faster than bpftrace, in a quarter of perf's time",
        );
        Ok(())
    }

    pub fn memory(&mut self, faults: u64) -> Result<()> {
        let short = self.fault_loop(FAULTS)?;
        println!("Memory while recording, in MiB");
        for tool in [Tool::Perf, Tool::Bpftrace] {
            let (mut peer, mut peak) = (self.quiet(&tool.wrap(&short))?.spawn()?, 0.0);
            while peer.try_wait()?.is_none() {
                peak = status_number(peer.id(), "VmHWM:").unwrap_or(peak);
                thread::sleep(Duration::from_millis(20));
            }
            println!("  {tool:?}: {:.1} at its peak, over {FAULTS} faults", peak / 1024.0);
        }
        let mut tracer = self.quiet(&Tool::Faultscope.wrap(&self.fault_loop(faults)?))?.spawn()?;
        let (mut resident, mut cached) = (Vec::new(), Vec::new());
        loop {
            thread::sleep(Duration::from_secs(1));
            let field = |key| status_number(tracer.id(), key);
            // A single thread means that recording is over and the report is being computed.
            let Some(kibibytes) = field("VmHWM:").filter(|_| field("Threads:") > Some(1.0)) else {
                break;
            };
            resident.push(kibibytes / 1024.0);
            cached.push(
                self.workbench
                    .output("fincore --bytes --noheadings --output RES run.trace")?
                    .0
                    .trim()
                    .parse::<f64>()?
                    / MIB,
            );
        }
        tracer.wait()?;
        let (early, late) = (
            *resident.get(resident.len() / 10).context("the run was too short")?,
            resident[resident.len() - 1],
        );
        let (cached, written) = (Spread::of(cached), self.file_bytes("run.trace")? / MIB);
        println!(
            "  Faultscope: {early:.1} at its peak after a tenth of {faults} faults, {late:.1} after all; of its {written:.0} MiB trace, {cached:.1} cached"
        );
        self.targets.check(late < 25.0 && late - early < 1.0, "under 25 MiB, and flat");
        self.targets.check(cached.high < 25.0, "its own output stays out of the page cache");
        Ok(())
    }
}

/// A field of `/proc/PID/status`. Unlike `getrusage`, its peak RSS leaves out the tool's children.
pub fn status_number(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
