//! What `top`, `metrics` and `trace --keep` cost a server, and whether their memory grows.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{Bench, faults::status_number};
use crate::engines::LLAMA_F5E6915;

const ADDRESS: &str = "127.0.0.1:19464";
/// For `top`, only the process that collects the data is measured, not the small one that draws.
const WATCHERS: [(&str, &str); 3] = [
    ("top", "faultscope top --feed --pid"),
    ("metrics", "faultscope metrics --listen 127.0.0.1:19464 --pid"),
    ("--keep", "faultscope trace --quiet -o run.trace --keep 2s --pid"),
];
const SETTLING: Duration = Duration::from_secs(4);
const IDLE_TIME: Duration = Duration::from_secs(20);

/// A process that is killed when dropped.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Background {
    /// Summed over all its threads.
    fn cpu_seconds(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let counts =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Ok(counts.filter_map(|counts| counts.split(' ').next()?.parse::<f64>().ok()).sum::<f64>()
            / 1e9)
    }

    fn peak_mib(&self) -> Result<f64> {
        Ok(status_number(self.0.id(), "VmHWM:").context("it has ended")? / 1024.0)
    }
}

impl Bench {
    /// `faults` should be about as many as an hour of thrashing causes.
    pub fn live(&mut self, faults: u64) -> Result<()> {
        self.beside_llama()?;
        self.over_many_events(faults)
    }

    fn watchers(&self, pid: u32) -> Result<Vec<Background>> {
        let start = |(_, command): &(&str, &str)| {
            Ok(Background(self.quiet(&format!("{command} {pid}"))?.stdin(Stdio::piped()).spawn()?))
        };
        let watchers = WATCHERS.iter().map(start).collect();
        thread::sleep(SETTLING);
        watchers
    }

    fn beside_llama(&mut self) -> Result<()> {
        let program = LLAMA_F5E6915.pinned_program("llama-server")?;
        let command = format!(
            "{} -m smollm2-360m-q8_0.gguf -c 1024 -t 2 --host 127.0.0.1 --port 19465",
            program.display()
        );
        let server = Background(self.quiet(&command)?.spawn()?);
        let ask = |tokens: u32| {
            let body = format!(
                r#"{{"prompt": "Once upon a time", "n_predict": {tokens}, "ignore_eos": true}}"#
            );
            self.workbench.output(&format!("curl -sf --noproxy '*' --retry 30 --retry-all-errors --retry-delay 1 -d '{body}' http://127.0.0.1:19465/completion"))
        };
        ask(4)?;
        let watchers = self.watchers(server.0.id())?;
        let cpu = || {
            watchers
                .iter()
                .chain([&server])
                .map(Background::cpu_seconds)
                .collect::<Result<Vec<_>>>()
        };
        let at_start = cpu()?;
        thread::sleep(IDLE_TIME);
        let after_idling = cpu()?;
        (0..3).try_for_each(|_| ask(128).map(drop))?;
        let (after_work, engine) = (cpu()?, WATCHERS.len());
        for (index, (name, _)) in WATCHERS.iter().enumerate() {
            let idle = 100.0 * (after_idling[index] - at_start[index]) / IDLE_TIME.as_secs_f64();
            let warm = 100.0 * (after_work[index] - after_idling[index])
                / (after_work[engine] - after_idling[engine]);
            println!(
                "{name} beside llama-server: {idle:.2}% of a core while it is idle, {warm:.2}% of its CPU time while it works"
            );
            self.targets.check(
                idle < 0.5 && warm < 1.0,
                &format!("{name} under 0.5% of a core when idle, and 1% of a warm engine"),
            );
        }
        Ok(())
    }

    /// Checks the watchers' memory over many faults, while idle connections flood `metrics`.
    fn over_many_events(&mut self, faults: u64) -> Result<()> {
        let tenths = format!(" refault:{}:64", faults / 10).repeat(10);
        let command = format!("{} wait{tenths} wait", self.fault_loop(1)?);
        let mut engine =
            Background(self.quiet(&command)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(engine.0.stdout.take().context("no pipe")?).lines();
        lines.next();
        let watchers = self.watchers(engine.0.id())?;
        writeln!(engine.0.stdin.as_mut().context("no pipe")?)?;
        let (mut peaks, mut slowest) = (Vec::new(), Duration::ZERO);
        for line in lines.take(10) {
            line?;
            let _stalled = Vec::from_iter((0..500).map(|_| TcpStream::connect(ADDRESS)));
            let started = Instant::now();
            let (page, _) = self
                .workbench
                .output(&format!("curl -sf --noproxy '*' http://{ADDRESS}/metrics"))?;
            ensure!(page.contains("faultscope_lost_events_total{"), "metrics watched nothing");
            slowest = slowest.max(started.elapsed());
            peaks.push(watchers.iter().map(Background::peak_mib).collect::<Result<Vec<_>>>()?);
        }
        for (index, (name, _)) in WATCHERS.iter().enumerate() {
            let (early, late) = (peaks[2][index], peaks[9][index]);
            println!(
                "{name}: {early:.1} MiB after three tenths of {faults} faults, {late:.1} after all"
            );
            self.targets.check(
                late < 30.0 && late - early < 1.0,
                &format!("{name} under 30 MiB, and flat"),
            );
        }
        println!("Behind 500 stalled connections, a scrape took at most {slowest:.0?}");
        self.targets.check(
            slowest < Duration::from_secs(1),
            "a scraper that stalls or floods holds up no other",
        );
        Ok(())
    }
}
