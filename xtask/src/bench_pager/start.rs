//! Models that fit: a cold start as a user, and a repacked model in little more than its size.

use anyhow::Result;

use super::{
    MIXTURE, PROMPTS,
    run::{Machine, Way, llama},
};
use crate::{
    json::{MIB, items, number},
    spread::{Spread, Targets},
};

const ROUNDS: usize = 5;
const REPACKED: &str = "smollm2-360m-q4_0.gguf";
const WHISPER: &str = "whisper-small.bin";
const ONNX: &str = "smollm2-135m-genai";
/// Four readers of 8 MiB requests that bypass the page cache, on a GiB in all.
const BEST_READ: &str = "sh -c 'for part in 0 32 64 96; do dd if=$0 of=/dev/null iflag=direct bs=8M \
                         skip=$part count=32 status=none & done; wait; echo'";

pub fn cold(machine: &Machine, targets: &mut Targets) -> Result<()> {
    let one_token = |model| llama(model, "Once upon a time", 1);
    let engines = [
        ("llama.cpp, mapped", MIXTURE, one_token(MIXTURE)),
        ("llama.cpp, repacked", REPACKED, one_token(REPACKED)),
        (
            "whisper.cpp",
            WHISPER,
            format!("whisper-cli -m {WHISPER} -f speech.wav -t 2 -bs 1 -nt -nf -ac 128"),
        ),
        ("ONNX Runtime GenAI", ONNX, format!("python genai_text.py {ONNX} --no-markers")),
    ];
    for (name, model, command) in engines {
        machine.model_bytes(model)?;
        let touched = format!("sh -c 'vmtouch -qt {model} && exec \"$@\"' sh {command}");
        let mut ways = vec![
            ("pager", Way::User, command.clone()),
            ("no pager", Way::Kernel, command.clone()),
            ("vmtouch -t first", Way::Kernel, touched),
        ];
        if name.starts_with("llama") {
            ways.push(("direct I/O", Way::Kernel, format!("{command} --load-mode dio")));
        }
        // The engine's own files are to be cached.
        let needed_mib = machine
            .run(0, Way::Kernel, &command)
            .and(machine.run_cold(model, 0, Way::Kernel, &command))?
            .first_mib;
        let (mut times, mut warm, mut reading) =
            (vec![Vec::new(); ways.len()], Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            warm.push(
                machine
                    .workbench
                    .cache_models(&command)
                    .and_then(|()| machine.run(0, Way::Kernel, &command))?
                    .first_seconds,
            );
            for (own, (_, way, command)) in times.iter_mut().zip(&ways) {
                machine.workbench.output(&format!("vmtouch -qe {model}"))?;
                // A virtual machine hands free memory back to its host, and whichever run touches
                // that first pays a second or two for each GiB.
                let mebibytes = 2 * needed_mib as u64 + 256;
                machine.workbench.output(&format!(
                    "dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 iflag=fullblock"
                ))?;
                own.push(machine.run(0, *way, command)?.first_seconds);
            }
            reading.push(needed_mib / best_rate(machine)?);
        }
        let [warm, reading] = [warm, reading].map(Spread::of);
        println!(
            "\n{name}, seconds to the first output\n  warm: {warm}\n  {needed_mib:.0} MiB at the storage's best rate: {reading}"
        );
        let times = Vec::from_iter(times.into_iter().map(Spread::of));
        ways.iter().zip(&times).for_each(|((way, ..), time)| println!("  {way}: {time}"));
        let over_bound = times[0].median / warm.median.max(reading.median);
        println!("  the pager's time over the larger of the first two: {over_bound:.2}");
        targets.check(over_bound <= 1.3, &format!("{name}, within 1.3 times the bound"));
        let is_best = times.iter().all(|other| times[0].median <= other.median);
        targets.check(is_best, &format!("{name}, loses to none"));
    }
    Ok(())
}

/// In MiB a second.
fn best_rate(machine: &Machine) -> Result<f64> {
    match machine.rate {
        Some(rate) => Ok(rate as f64),
        None => {
            Ok(1024.0
                / machine.run(0, Way::Kernel, &format!("{BEST_READ} {MIXTURE}"))?.first_seconds)
        }
    }
}

pub fn copies(machine: &Machine, targets: &mut Targets) -> Result<()> {
    let (model_bytes, command) =
        (machine.model_bytes(REPACKED)? as f64, llama(REPACKED, PROMPTS[0], 32));
    machine.workbench.output(&format!("faultscope trace --json run.json -- {command}"))?;
    let report = machine.workbench.json("run.json")?;
    let copied_bytes: f64 =
        items(&report["files"]).map(|file| number(&file["copied_bytes"])).sum::<Result<_>>()?;
    let heap_bytes = number(&report["total"]["memory"]["anonymous_bytes"])?;
    let limit_bytes = 1.1 * (heap_bytes + model_bytes - copied_bytes);
    println!(
        "\n{REPACKED}, {:.0} MiB with {:.0} copied, in {:.0} MiB",
        model_bytes / MIB,
        copied_bytes / MIB,
        limit_bytes / MIB
    );
    for (name, way) in [("kernel", Way::Kernel), ("root", Way::Root), ("user", Way::User)] {
        let runs =
            (0..ROUNDS).map(|_| machine.run_cold(REPACKED, limit_bytes as u64, way, &command));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let read = Spread::of(runs.iter().map(|run| run.mib));
        println!(
            "  {name}: read {read:.0} MiB, in {} seconds",
            Spread::of(runs.iter().map(|run| run.seconds))
        );
        if way != Way::Kernel {
            let has_defaults = runs.iter().all(|run| !run.log.contains("NO_REPACK"));
            // The pager reads the header once more.
            let is_once = read.high * MIB <= 1.02 * model_bytes;
            targets.check(has_defaults && is_once, &format!("repacked as {name}, read only once"));
        }
    }
    Ok(())
}
