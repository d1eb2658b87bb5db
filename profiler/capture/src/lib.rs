//! Records a trace: starts or attaches to the target, and writes down what the kernel reports.

#![cfg(target_os = "linux")]

mod activity;
mod announcements;
mod backend;
mod companion;
mod contact;
mod copies;
mod cpu_samples;
mod doctor;
mod event_loop;
mod faults;
mod files;
mod gauges;
mod gpu;
mod models;
mod outcome;
mod phase_finder;
mod phase_sources;
mod power;
mod preparation;
mod probes;
mod process_table;
mod progress;
mod recorder;
mod recording;
mod sampler;
mod scene;
mod scout;
mod sections;
mod session;
mod stacks;
mod target;
mod trace_file;
mod watch;
mod working_sets;

use std::{ffi::OsString, path::PathBuf, time::Duration};

pub use announcements::markers::parse as parse_marker;
pub use announcements::markers::send as send_marker;
pub use companion::{Companion, CompanionEnd};
pub use doctor::{Diagnosis, diagnose};
pub use probes::inspection::{self, inspect};
pub use recorder::SideFacts;
pub use recording::record;
pub use target::{CannotRun, Launch};
pub use watch::watch;

use faultscope_engines::recipe::{OutputRule, Recipes};
use faultscope_host::options::{
    BackendKind, PhaseMethod, PinSize, PowerOptions, SampleRate, WorkingSet,
};
use faultscope_phases::marks::PhaseRule;
use faultscope_sys::user::Invoker;
use faultscope_text::units::SizeOrShare;

pub enum Target {
    Command(Vec<OsString>),
    Running(u32),
}

pub struct Request {
    pub target: Target,
    /// When empty, the models are found as the target opens them.
    pub models: Vec<PathBuf>,
    pub cold: bool,
    pub memory_limit: Option<SizeOrShare>,
    /// `None` picks the best back end that works here.
    pub backend: Option<BackendKind>,
    /// Never stop the target, nor ptrace it.
    pub is_passive: bool,
    /// Follow the target with ptrace to the end.
    pub follows: bool,
    pub working_set: WorkingSet,
    pub sample_rate: SampleRate,
    pub stacks: bool,
    /// Record which experts each layer chooses.
    pub experts: bool,
    pub pin: Option<PinSize>,
    pub power: PowerOptions,
    pub duration: Option<Duration>,
    /// Keep only the last part of the trace, of this length.
    pub keep: Option<Duration>,
    pub phase_method: PhaseMethod,
    /// The user's recipes, which take precedence over the built-in ones.
    pub recipes: Recipes,
    pub uses_built_in_recipes: bool,
    pub output_rules: Vec<OutputRule>,
    /// Which ATrace sections are phases, besides those that always are.
    pub section_rules: Vec<PhaseRule>,
    pub progress: bool,
    pub user: Option<Invoker>,
}
