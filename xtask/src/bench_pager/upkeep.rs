//! What the pager costs when it has nothing to do.

use std::{
    fs,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    DENSE, MIXTURE, PROMPTS,
    run::{Machine, Way, llama},
};
use crate::{
    spread::{Spread, Targets},
    workbench::Workbench,
};

const SPARSE: &str = "sparse.bin";
const SETTLING: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);
/// Maps a file, touches its start, and waits for its input to end.
const SLEEPER: &str = "import mmap, sys; file = open(sys.argv[1]); \
                       model = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); model[0]; sys.stdin.read()";

pub fn run(machine: &Machine, targets: &mut Targets) -> Result<()> {
    let workbench = machine.workbench;
    let (mut plain, mut pinned) = (Vec::new(), Vec::new());
    workbench.copy_if_model(MIXTURE)?;
    for command in PROMPTS.repeat(3).iter().map(|prompt| llama(MIXTURE, prompt, 64)) {
        workbench.cache_models(&command)?;
        plain.push(machine.run(0, Way::Kernel, &command)?.tokens_per_second());
        pinned.push(machine.run(0, Way::Root, &command)?.tokens_per_second());
    }
    let cost = Spread::of_ratios(&plain, &pinned);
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

fn idle_percent(workbench: &Workbench, model: &str) -> Result<f64> {
    let command = format!(
        "faultscope pin --model {model} --memory-limit 50% -- python3 -c '{SLEEPER}' {model}"
    );
    let mut command = Command::from(workbench.as_root(&command)?);
    let mut pin = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    await_end_of_locking()?;
    let before = cpu_ns_of_tree(pin.id())?;
    sleep(IDLE);
    let used_ns = cpu_ns_of_tree(pin.id())? - before;
    drop(pin.stdin.take());
    ensure!(pin.wait()?.success(), "the idle engine failed");
    Ok(100.0 * used_ns as f64 / IDLE.as_nanos() as f64)
}

/// The first locking of gigabytes takes from 3 to 12 seconds, and is no upkeep.
fn await_end_of_locking() -> Result<()> {
    let mut before_mib = None;
    loop {
        sleep(SETTLING);
        let memory = fs::read_to_string("/proc/meminfo")?;
        let kib = memory.split_whitespace().skip_while(|&word| word != "Mlocked:").nth(1);
        // Other processes move the count by a few pages.
        let mib = kib.unwrap_or_default().parse::<u64>()? >> 10;
        if before_mib.replace(mib) == Some(mib) {
            return Ok(());
        }
    }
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
