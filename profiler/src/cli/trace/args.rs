//! The options of `faultscope trace`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use faultscope_engines::recipe::{OutputRule, Recipe};
use faultscope_host::{
    options::{PhaseMethod, PinSize, PowerOptions, WorkingSet},
    output::DEFAULT_TRACE,
    package::Package,
};
use faultscope_phases::marks::PhaseRule;
use faultscope_remote::Link;
use faultscope_text::units::{SizeOrShare, parse_duration};

const USAGE: &str = "faultscope trace [OPTIONS] -- <COMMAND>...
       faultscope trace [OPTIONS] <--pid <PID>|--package <NAME>>";

const EXAMPLES: &str = "Examples:
  sudo faultscope trace -- llama-completion -m model.gguf -p Hello -n 16 -no-cnv
  sudo faultscope trace --cold --memory-limit 80% --json run.json -- ./engine model.gguf
  sudo faultscope trace --pid \"$(pidof llama-server)\" --duration 30s
  faultscope trace --ssh orin --cold -- ./llama-completion -m model.gguf -p Hello -n 16 -no-cnv
  faultscope trace --adb --package com.example.chat --duration 30s

The report goes to stderr. The exit status is the command's: 128+N for signal N, 126 or 127 if it \
cannot be run, and 125 if faultscope itself fails.";

/// Record a command or a running process, then print its report
#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(group(ArgGroup::new("target").required(true).args(["command", "pid", "package"])))]
#[command(group(ArgGroup::new("link").args(["adb", "ssh"])))]
pub struct Args {
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Attach to a running process and its children, and leave them running
    #[arg(long, conflicts_with_all = ["memory_limit", "phase_on"])]
    pub pid: Option<u32>,
    /// Attach to a running Android app, or record it with Perfetto where that is not allowed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["memory_limit", "phase_on"])]
    pub package: Option<Package>,
    /// Where to write the trace; an earlier one there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
    pub output: PathBuf,
    /// Also write the report as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Trace this file, or this folder's models, and no others; repeatable [default: found as they
    /// are opened]
    #[arg(long, value_name = "PATH")]
    pub model: Vec<PathBuf>,
    /// Evict the model files from the page cache first
    #[arg(long)]
    pub cold: bool,
    /// Limit the command's memory, page cache included, to a size or a share of the model files;
    /// also evicts them first
    #[arg(long, value_name = "SIZE|N%")]
    pub memory_limit: Option<SizeOrShare>,
    /// How the kernel is asked
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub backend: Backend,
    /// Never stop or ptrace the target, and do without what needs that
    #[arg(long)]
    pub passive: bool,
    /// Stop the target at its system calls for the whole run, which it can notice; without root,
    /// this sees the reads and unmaps that come after its start
    #[arg(long, conflicts_with = "passive")]
    pub ptrace: bool,
    /// How the bytes that each phase uses are measured
    #[arg(long, value_enum, ignore_case = true, default_value = "total")]
    pub working_set: WorkingSet,
    /// Record the call stack of each fault that waits for model data
    #[arg(long)]
    pub stacks: bool,
    /// Record which experts each layer of a mixture chooses; `--pin auto` does so by itself
    #[arg(long)]
    pub experts: bool,
    /// Lock this much of the weights from a side process, and read the rest ahead of the engine
    #[arg(long, value_name = "SIZE|auto")]
    pub pin: Option<PinSize>,
    /// Choose what to pin from this earlier trace
    #[arg(long, value_name = "TRACE", requires = "pin")]
    pub pin_from: Option<PathBuf>,
    /// Afterwards, time the model's storage for `fit`; takes a few seconds
    #[arg(long)]
    pub calibrate: bool,
    #[command(flatten)]
    pub power: PowerOptions,
    /// Stop after this long; a launched command is then sent SIGTERM
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Keep only the newest TIME of the run, so that it can be left running for days
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub keep: Option<Duration>,
    /// Make this file once the recording has begun
    #[arg(long, value_name = "FILE")]
    pub ready: Option<PathBuf>,
    /// Also find phases by the recipes in this file; repeatable
    #[arg(long, value_name = "FILE")]
    pub recipe: Vec<PathBuf>,
    /// How the phases of an engine that sends no markers are found
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub phase_source: PhaseMethod,
    /// Count each call of this function as a step of PHASE; repeatable
    #[arg(long, value_name = "PHASE=SYMBOL[@FILE]", value_parser = Recipe::from_probe)]
    pub probe: Vec<Recipe>,
    /// Begin PHASE when the command prints a match; repeatable, and approximate
    #[arg(long, value_name = "PHASE=REGEX")]
    pub phase_on: Vec<OutputRule>,
    /// Take ATrace sections of this name as a phase, or as steps if PHASE is `step`; a last *
    /// matches any text; repeatable
    #[arg(long, value_name = "PHASE=SECTION")]
    pub phase: Vec<PhaseRule>,
    /// Show the progress line for a launched command too, among its own output
    #[arg(long)]
    pub progress: bool,
    /// Record on an Android device; only -o, --json, --ready and --recipe name local files
    #[arg(long, value_name = "SERIAL", value_parser = NonEmptyStringValueParser::new())]
    pub adb: Option<Option<String>>,
    /// Record on another Linux machine; only -o, --json, --ready and --recipe name local files
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    pub ssh: Option<String>,
    /// The faultscope to push [default: this one if it is static and fits, else faultscope-ARCH
    /// beside it]
    #[arg(long, value_name = "FILE", requires = "link")]
    pub device_binary: Option<PathBuf>,
    /// This is the device: write only the trace, to this file
    #[arg(long, hide = true)]
    pub for_host: Option<PathBuf>,
    #[arg(long, hide = true, requires = "for_host")]
    pub host_has_terminal: bool,
    /// The text of each --recipe file, which is on the host
    #[arg(long, hide = true, requires = "for_host")]
    pub recipe_text: Vec<String>,
    /// Print no report; errors are still shown, and the trace and --json are still written
    #[arg(long, overrides_with = "quiet")]
    pub quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Backend {
    /// The best that works here
    Auto,
    /// Kernel programs; needs root
    Ebpf,
    /// perf events; needs no root where the kernel allows them
    Perf,
    /// Counters in /proc; works everywhere, and times no fault
    Proc,
}

impl Args {
    /// `None` when the recording is this machine's to make.
    pub fn link(&self) -> Option<Link> {
        let link = self.adb.clone().map(Link::Adb).or(self.ssh.clone().map(Link::Ssh));
        link.filter(|_| self.for_host.is_none())
    }

    /// One of those given that only a recording of our own can follow.
    #[cfg(target_os = "linux")]
    pub fn option_that_needs_access(&self) -> Option<&'static str> {
        let options = [
            ("--cold", self.cold),
            ("--backend", !matches!(self.backend, Backend::Auto)),
            ("--working-set pages", self.working_set == WorkingSet::Pages),
            ("--ptrace", self.ptrace),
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

    pub fn attaches(&self) -> bool {
        self.command.is_empty()
    }
}
