//! What the pager costs when it has nothing to do.

use std::{
    fs,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{DENSE, MIXTURE, PROMPTS, run::llama};
use crate::{
    spread::{Spread, Targets},
    workbench::Workbench,
};

const SPARSE: &str = "sparse.bin";
const SETTLING: Duration = Duration::from_secs(8);
const IDLE: Duration = Duration::from_secs(10);
/// Maps a file, touches its start, and waits for its input to end.
const SLEEPER: &str = "import mmap, sys; file = open(sys.argv[1]); \
                       model = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); model[0]; sys.stdin.read()";

pub fn run(workbench: &Workbench, targets: &mut Targets) -> Result<()> {
    let (mut plain, mut pinned) = (Vec::new(), Vec::new());
    workbench.copy_if_model(MIXTURE)?;
    for command in PROMPTS.repeat(3).iter().map(|prompt| llama(MIXTURE, prompt)) {
        workbench.cache_models(&command)?;
        plain.push(decode_ms(workbench, &command)?);
        pinned.push(decode_ms(workbench, &format!("faultscope pin -- {command}"))?);
    }
    let cost = Spread::of_ratios(&pinned, &plain);
    println!("\nWith ample memory, decode takes {cost:.3} times as long under the pager");
    targets.check(cost.median < 1.02, "with ample memory, under 2%");

    fs::File::create(workbench.path(SPARSE))?.set_len(8 << 30)?;
    for model in [MIXTURE, DENSE, SPARSE] {
        let percent = idle_percent(workbench, model)?;
        println!("Beside an idle engine with {model}: {percent:.2}% of a core");
        targets.check(percent < 0.5, &format!("idle with {model}, under 0.5% of a core"));
    }
    Ok(fs::remove_file(workbench.path(SPARSE))?)
}

/// The decode time that the engine logs.
fn decode_ms(workbench: &Workbench, command: &str) -> Result<f64> {
    let (_, log) = workbench.output(command)?;
    let line = log.lines().find(|line| line.contains(" eval time =") && !line.contains("prompt"));
    let figure = line.and_then(|line| line.split_once('=')?.1.split_whitespace().next());
    Ok(figure.context("the engine's log has no time for decode")?.parse()?)
}

fn idle_percent(workbench: &Workbench, model: &str) -> Result<f64> {
    let command = format!(
        "faultscope pin --model {model} --memory-limit 50% -- python3 -c '{SLEEPER}' {model}"
    );
    let mut command = Command::from(workbench.as_root(&command)?);
    let mut pin = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    sleep(SETTLING);
    let before = cpu_ns_of_tree(pin.id())?;
    sleep(IDLE);
    let used_ns = cpu_ns_of_tree(pin.id())? - before;
    drop(pin.stdin.take());
    ensure!(pin.wait()?.success(), "the idle engine failed");
    Ok(100.0 * used_ns as f64 / IDLE.as_nanos() as f64)
}

/// The CPU time of a process and of its descendants, over all their threads.
fn cpu_ns_of_tree(pid: u32) -> Result<u64> {
    let mut total = 0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let times = fs::read_to_string(task?.path().join("schedstat"))?;
        total += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    for other in
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    {
        let status = fs::read_to_string(format!("/proc/{other}/status")).unwrap_or_default();
        if status.lines().any(|line| line == format!("PPid:\t{pid}")) {
            total += cpu_ns_of_tree(other)?;
        }
    }
    Ok(total)
}
