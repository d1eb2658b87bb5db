//! `cargo xtask record`: the traces in `traces/`, which the replay tests read.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::{
    engines::{LLAMA_F5E6915, Release},
    models,
    workbench::Workbench,
};

const LLAMA: &str = "llama-completion -m smollm2-135m-q8_0.gguf -p 'Once upon a time' \
                     -n 16 -c 512 -no-cnv -t 2 --temp 0 --ignore-eos";
const LLAMA_LONG: &str = "llama-completion -m smollm2-360m-q8_0.gguf -p 'Once upon a time' \
                          -n 128 -c 512 -no-cnv -t 2 --temp 0 --ignore-eos";
const GRANITE: &str = "llama-completion -m granite-1b-q8_0.gguf -p 'Once upon a time' \
                       -n 49 -c 256 -no-cnv -t 2 --temp 0 --ignore-eos";

/// Name, options of `faultscope trace`, and command.
const TRACES: &[(&str, &str, &str)] = &[
    ("llama-today", "--cold --memory-limit 80%", LLAMA),
    ("llama-limited", "--cold --memory-limit 80%", LLAMA),
    ("llama-warm", "", LLAMA),
    ("llama-sampled", "", LLAMA_LONG),
    ("llama-scan", "--calibrate", LLAMA_LONG),
    ("llama-pages", "--cold --working-set pages --calibrate", LLAMA),
    ("llama-warm-pages", "--working-set pages", LLAMA),
    ("llama-pinned", "--memory-limit 100% --pin auto --stacks", LLAMA),
    ("granite-experts", "--cold --experts --calibrate", GRANITE),
    ("whisper-cpp", "--cold", "whisper-cli -m whisper-tiny.bin -f speech.wav -t 2"),
    (
        "loader-text",
        "--cold",
        "faultscope run text -m smollm2-135m-q8_0.gguf -n 8 --ignore-eos -t 2",
    ),
    (
        "loader-vision",
        "--cold",
        "faultscope run vision -m smolvlm-256m --image shape.png -n 4 --ignore-eos -t 2",
    ),
    ("loader-audio", "--cold", "faultscope run audio -m whisper-tiny --audio speech.wav -t 2"),
    ("loader-image", "--cold", "faultscope run image -m sd-tiny-seeded --size 64 --steps 4 -t 2"),
];

/// Records the traces that are missing. An existing one is never replaced.
pub fn run() -> Result<()> {
    let traces = Path::new(env!("CARGO_MANIFEST_DIR")).join("../traces");
    let path_of = |name: &str| traces.join(format!("{name}.trace"));
    let missing: Vec<_> = TRACES.iter().filter(|(name, ..)| !path_of(name).exists()).collect();
    if missing.is_empty() {
        eprintln!("Every trace is there; delete one to record it again");
        return Ok(());
    }
    models::run(&models::Args { all: false })?;
    if missing.iter().any(|(.., command)| *command == GRANITE) {
        models::for_the_pager()?;
    }
    let llama_prefix = LLAMA_F5E6915.install(Release::Pinned, "llama-completion")?.prefix;
    Workbench::in_neutral_folder(|workbench| {
        workbench.add_programs(&llama_prefix.join("bin"))?;
        missing.into_iter().try_for_each(|(name, options, command)| {
            let scratch = workbench.path("faultscope.trace");
            // The first run caches the model and, outside any limit, the engine's libraries.
            for options in ["", options] {
                let output =
                    workbench.trace(options, &scratch, command)?.ignore_status().output()?;
                let log = String::from_utf8_lossy(&output.stderr);
                ensure!(output.status.success(), "could not record {name}:\n{log}");
            }
            let bytes = fs::copy(scratch, path_of(name))?;
            eprintln!("Recorded {name}.trace, {bytes} bytes");
            Ok(())
        })
    })
}
