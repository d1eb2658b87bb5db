//! Records a trace: starts or attaches to the target, and writes down what the kernel reports.

mod backend;
mod companion;
mod doctor;
mod event_loop;
mod memory;
mod models;
mod outcome;
mod phases;
mod plan;
mod power;
mod progress;
mod recorder;
mod recording;
mod sampler;
mod session;
mod stacks;
mod target;

use std::{ffi::OsString, path::PathBuf, time::Duration};

pub use companion::{Companion, CompanionEnd};
pub use doctor::diagnose;
pub use phases::markers::send as send_marker;
#[cfg(any(test, feature = "fuzzing"))]
pub use phases::{markers::parse as parse_marker, tracker::Tracker};
pub use recording::record;
pub use target::CannotRun;

use crate::{
    options::{BackendKind, PinSize, PowerOptions, Probe, Rule, WorkingSet},
    sys::user::Invoker,
    units::SizeOrShare,
};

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
    /// `None` asks for the best that works.
    pub backend: Option<BackendKind>,
    pub working_set: WorkingSet,
    pub stacks: bool,
    pub pin: Option<PinSize>,
    pub power: PowerOptions,
    pub duration: Option<Duration>,
    pub probes: Vec<Probe>,
    pub output_rules: Vec<Rule>,
    pub progress: bool,
    pub user: Option<Invoker>,
}
