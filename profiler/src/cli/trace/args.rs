//! The options of `faultscope trace`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::ArgGroup;
use faultscope_engines::recipe::{OutputRule, Recipe};
use faultscope_host::{
    options::{PhaseMethod, PinSize, PowerOptions, SampleRate, WorkingSet},
    output::DEFAULT_TRACE,
    package::Package,
};
use faultscope_phases::marks::PhaseRule;
use faultscope_text::units::{SizeOrShare, parse_duration};

use crate::cli::device::DeviceArgs;

const USAGE: &str = "faultscope trace [OPTIONS] -- <COMMAND>...
       faultscope trace [OPTIONS] <--pid <PID>|--package <NAME>>";

const EXAMPLES: &str = "Examples:
  sudo faultscope trace -- llama-completion -m model.gguf -p Hello -n 16 -no-cnv
  sudo faultscope trace --cold --memory-limit 80% --json run.json -- ./engine model.gguf
  sudo faultscope trace --pid \"$(pidof llama-server)\" --duration 30s
  faultscope trace --ssh orin --cold -- ./llama-completion -m model.gguf -p Hello -n 16 -no-cnv
  faultscope trace --adb --package com.example.chat --duration 30s

With --adb or --ssh, only -o, --json, --ready and --recipe name local files.

The report goes to stderr. The exit status is the command's: 128+N for signal N, 126 or 127 if it \
cannot be run, and 125 if faultscope itself fails.";

/// Record the paging of a command or a running process, then print the report
#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(group(ArgGroup::new("target").required(true).args(["command", "pid", "package"])))]
pub struct Args {
    /// The command to launch and trace, with its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Trace a process that is already running, and its children; they keep running afterwards
    #[arg(long, conflicts_with_all = ["memory_limit", "phase_on"])]
    pub pid: Option<u32>,
    /// Trace a running Android app, by package name; uses Perfetto if attaching is not allowed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["memory_limit", "phase_on"])]
    pub package: Option<Package>,
    /// Where to write the trace; an existing one is renamed to FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
    pub output: PathBuf,
    /// Also write the report as JSON to this file; `-` is stdout
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Trace only this model file, or the models in this folder; repeatable [default: every model
    /// that the target opens]
    #[arg(long, value_name = "PATH")]
    pub model: Vec<PathBuf>,
    /// Measure a cold start: evict the model files from the page cache first
    #[arg(long)]
    pub cold: bool,
    /// Simulate a smaller device: limit the command's memory, page cache included, to a size or a
    /// percentage of the model files' size; also evicts those files first
    #[arg(long, value_name = "SIZE|N%")]
    pub memory_limit: Option<SizeOrShare>,
    /// Which kernel interface records faults: eBPF, perf events or /proc
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub backend: Backend,
    /// Never stop or ptrace the target, as for a production server; figures that need a stop are
    /// missing or less exact
    #[arg(long)]
    pub passive: bool,
    /// Stop the target at its syscalls for the whole run, which it can notice; without root, this
    /// is needed to see reads and unmaps that come after startup
    #[arg(long, conflicts_with = "passive")]
    pub ptrace: bool,
    /// How to measure the working set: the model bytes that each phase uses
    #[arg(long, value_enum, ignore_case = true, default_value = "total")]
    pub working_set: WorkingSet,
    /// How many times a second each running thread's registers are sampled, to see which weights it
    /// computes on; 0 for never. `auto` samples often only where that must find the steps
    #[arg(long, value_name = "HZ", default_value = "auto")]
    pub sample_rate: SampleRate,
    /// Record the call stack of each fault that waits for model data, for `report --by stack`
    #[arg(long)]
    pub stacks: bool,
    /// Record which experts each layer of a mixture-of-experts model chooses; implied by `--pin
    /// auto`
    #[arg(long)]
    pub experts: bool,
    /// Run with the pager of `faultscope pin`: lock this much of the weights in RAM, and read the
    /// rest ahead of the engine; `auto` locks as much as fits
    #[arg(long, value_name = "SIZE|auto")]
    pub pin: Option<PinSize>,
    /// Choose which weights --pin locks from an earlier trace of the same model
    #[arg(long, value_name = "TRACE", requires = "pin")]
    pub pin_from: Option<PathBuf>,
    /// After the run, measure the read speed of the model's storage, so that `fit` can predict
    /// tokens a second; takes a few seconds
    #[arg(long)]
    pub calibrate: bool,
    #[command(flatten)]
    pub power: PowerOptions,
    /// Stop recording after this long, such as 30s or 5m; a launched command is then sent SIGTERM
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Keep only the last TIME of the run in the trace, so that recording can go on for days
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub keep: Option<Duration>,
    /// Create this empty file once recording has begun, so that a script can wait for it
    #[arg(long, value_name = "FILE")]
    pub ready: Option<PathBuf>,
    /// A TOML file that adds an engine or extends a built-in one: its functions, weight files,
    /// secret options and advice; repeatable
    #[arg(long, value_name = "FILE")]
    pub recipe: Vec<PathBuf>,
    /// Use no built-in recipe, so that the steps come from the scan of the weights
    #[arg(long)]
    pub no_recipes: bool,
    /// How to detect the phases (load, prefill, decode) of an engine that sends no markers
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub phase_source: PhaseMethod,
    /// Count each call of the function SYMBOL as one step of PHASE; @FILE limits the search to that
    /// program or library; repeatable
    #[arg(long, value_name = "PHASE=SYMBOL[@FILE]", value_parser = Recipe::from_probe)]
    pub probe: Vec<Recipe>,
    /// Begin PHASE when the command's output matches REGEX; the timing is approximate; repeatable
    #[arg(long, value_name = "PHASE=REGEX")]
    pub phase_on: Vec<OutputRule>,
    /// Treat Android ATrace sections named SECTION as PHASE, or as steps if PHASE is `step`; a
    /// trailing * matches any text; repeatable
    #[arg(long, value_name = "PHASE=SECTION")]
    pub phase: Vec<PhaseRule>,
    /// Show the live progress line for a launched command too, mixed with its output
    #[arg(long)]
    pub progress: bool,
    #[command(flatten)]
    pub device: DeviceArgs,
    #[arg(long, hide = true, requires = "for_host")]
    pub host_has_terminal: bool,
    /// The contents of each --recipe file, since the files themselves are on the host
    #[arg(long, hide = true, requires = "for_host")]
    pub recipe_text: Vec<String>,
    /// Do not print the report; errors are still shown, and the trace and --json are still written
    #[arg(long, overrides_with = "quiet")]
    pub quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Backend {
    /// The most capable one that works on this machine
    Auto,
    /// eBPF programs; needs root
    Ebpf,
    /// perf events; works without root where the kernel allows them
    Perf,
    /// Polls /proc; works everywhere, but cannot time faults
    Proc,
}

#[cfg(target_os = "linux")]
impl Args {
    /// The first option given that needs attaching to the app, and so rules out Perfetto.
    pub fn option_that_needs_access(&self) -> Option<&'static str> {
        let options = [
            ("--cold", self.cold),
            ("--backend", !matches!(self.backend, Backend::Auto)),
            ("--working-set pages", self.working_set == WorkingSet::Pages),
            ("--ptrace", self.ptrace),
            ("--sample-rate", matches!(self.sample_rate, SampleRate::PerSecond(_))),
            ("--stacks", self.stacks),
            ("--experts", self.experts),
            ("--pin", self.pin.is_some()),
            ("--calibrate", self.calibrate),
            ("--keep", self.keep.is_some()),
            ("--recipe", !self.recipe.is_empty()),
            ("--probe", !self.probe.is_empty()),
        ];
        options.into_iter().find(|&(_, is_given)| is_given).map(|(option, _)| option)
    }
}
