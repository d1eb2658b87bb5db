//! Which runs the study makes.

use std::fmt;

const TEXT: &str = "-p 'Once upon a time' -n 8 --ignore-eos -t 2";
const VISION: &str = "--image shape.png -p 'What is this?' -n 8 --ignore-eos -t 2";
const IMAGE: &str = "-m sd15-seeded -p 'a lighthouse' --steps 3 -t 2";
const LLAMA: &str = "-c 512 --temp 0";

/// The first run also caches the engine's libraries, so that no limit is charged for them.
const EVERY_CONDITION: &[Condition] = &[
    Condition::Cold,
    Condition::Warm,
    Condition::Pages,
    Condition::Limit(150),
    Condition::Limit(100),
    Condition::Limit(75),
    Condition::Limit(50),
];
/// For the slower engines.
const FEW_CONDITIONS: &[Condition] = &[Condition::Cold, Condition::Limit(75)];
/// The loader's text is cheap enough to repeat, so the study's timing claims rest on it.
const TEXT_ROUNDS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Cold,
    Warm,
    /// Warm, with `--working-set pages`, which sees the first access to each page.
    Pages,
    /// Cold, with a memory limit of this percentage of the model files' size.
    Limit(u32),
}

#[derive(Clone)]
pub struct Run {
    pub task: &'static str,
    pub engine: &'static str,
    /// How the engine loads its weights: `mmap` or `read`.
    pub interface: &'static str,
    pub command: String,
    pub condition: Condition,
    pub round: u32,
}

/// Rounds are the outer loop, so that one burst of noise does not hit all repeats of a run.
pub fn runs() -> Vec<Run> {
    let mut runs = Vec::new();
    for round in 1..=TEXT_ROUNDS {
        for (task, engine, interface, command) in commands() {
            let conditions = match (engine, task) {
                ("loader", _) | (_, "text" | "large" | "experts") => EVERY_CONDITION,
                _ => FEW_CONDITIONS,
            };
            let rounds = if (task, engine) == ("text", "loader") { TEXT_ROUNDS } else { 1 };
            let is_planned = |condition: &&Condition| match condition {
                Condition::Pages => round == 1 && interface == "mmap",
                _ => round <= rounds,
            };
            runs.extend(conditions.iter().filter(is_planned).map(|&condition| Run {
                task,
                engine,
                interface,
                command: command.clone(),
                condition,
                round,
            }));
        }
    }
    runs
}

/// Task, engine, interface and command.
fn commands() -> Vec<(&'static str, &'static str, &'static str, String)> {
    let workloads = [
        ("text", format!("-m smollm2-360m-f16.gguf {TEXT}")),
        ("vision", format!("-m smolvlm-256m {VISION}")),
        ("audio", "-m whisper-small --audio speech.wav --language en -t 2".to_owned()),
        ("image", format!("{IMAGE} --size 64")),
    ];
    let loader = workloads.iter().flat_map(|(task, options)| {
        ["mmap", "read"].map(|interface| {
            let command = format!("faultscope run {task} {options} --load {interface}");
            (*task, "loader", interface, command)
        })
    });
    let language_models = [
        ("text", "smollm2-360m-f16.gguf"),
        ("large", "smollm2-1.7b-f16.gguf"),
        ("experts", "granite-1b-q8_0.gguf"),
    ];
    let llama = language_models.into_iter().flat_map(|(task, model)| {
        let command = format!("llama-completion -m {model} {TEXT} {LLAMA} -no-cnv");
        let reading = format!("{command} --load-mode none");
        [(task, "llama.cpp", "mmap", command), (task, "llama.cpp", "read", reading)]
    });
    let mtmd = "llama-mtmd-cli -m smolvlm-256m-f16.gguf --mmproj smolvlm-256m-mmproj.gguf";
    // Encoding 2.5 s of sound, not 30, uses the same weights and takes a twelfth of the time.
    let whisper = "whisper-cli -m whisper-small.bin -f speech.wav -t 2 -bs 1 -nt -nf -ac 128";
    let diffusion = format!("sd-cli {IMAGE} -W 64 -H 64");
    let engines = [
        ("vision", "llama.cpp", "mmap", format!("{mtmd} {VISION} {LLAMA}")),
        ("audio", "whisper.cpp", "read", whisper.to_owned()),
        ("image", "stable-diffusion.cpp", "mmap", format!("{diffusion} --mmap")),
        ("image", "stable-diffusion.cpp", "read", diffusion),
    ];
    loader.chain(llama).chain(engines).collect()
}

impl Run {
    pub fn name(&self) -> String {
        let Self { task, engine, interface, condition, round, .. } = self;
        format!("{task}-{engine}-{interface}-{condition}-{round}")
    }
}

impl Condition {
    pub fn trace_options(self) -> String {
        match self {
            Self::Cold => "--cold".to_owned(),
            Self::Warm => String::new(),
            Self::Pages => "--working-set pages".to_owned(),
            Self::Limit(_) => format!("--cold --memory-limit {self}"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cold => f.write_str("cold"),
            Self::Warm => f.write_str("warm"),
            Self::Pages => f.write_str("pages"),
            Self::Limit(percent) => write!(f, "{percent}%"),
        }
    }
}
