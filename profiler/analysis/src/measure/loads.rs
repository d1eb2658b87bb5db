//! Each time that the engine loaded a model.

use std::collections::BTreeMap;

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_trace::{Event, EventKind, Fact, FileId, WaitKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Metric, Report, Unmeasured};

const MAX_LOADS: usize = 1 << 14;
/// Loading takes in at least 1 / this of a model. Less is a look at its header.
const TAKEN_DIVISOR: u64 = 4;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Load {
    /// The model that was loaded.
    pub path: String,
    /// Models that were loaded together share their times.
    pub start_ns: u64,
    /// How long the loading took.
    pub duration_ns: u64,
    /// From storage.
    pub loaded_bytes: Option<u64>,
    /// The time in calls of a loading function that took in no weights, such as llama.cpp's dry run.
    pub trial_ns: u64,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Default)]
struct Intake {
    /// Mapped or read.
    taken_bytes: u64,
    loaded_bytes: u64,
}

/// `load` spans that follow one another.
#[derive(Default)]
struct Attempt {
    start_ns: u64,
    duration_ns: u64,
    trial_ns: u64,
    files: BTreeMap<FileId, Intake>,
    /// When the open span began, while that is a `load`.
    since_ns: Option<u64>,
}

#[derive(Default)]
pub struct LoadLog {
    ended: Vec<Attempt>,
    open: Option<Attempt>,
    sizes: BTreeMap<FileId, u64>,
}

impl LoadLog {
    pub fn add(&mut self, &Event { time_ns, ref kind }: &Event) {
        let (extent, is_taken, is_loaded) = match kind {
            EventKind::Inserted(extent) => (extent, false, true),
            EventKind::Wait(wait) if matches!(wait.kind, WaitKind::Read | WaitKind::DirectRead) => {
                (&wait.extent, true, wait.kind == WaitKind::DirectRead)
            }
            EventKind::Fact(fact) => match &**fact {
                Fact::Mapped(extent) => (extent, true, false),
                other => return self.fact(time_ns, other),
            },
            _ => return,
        };
        let Some(open) = self.open.as_mut().filter(|open| open.since_ns.is_some()) else { return };
        let intake = open.files.entry(extent.file).or_default();
        intake.loaded_bytes =
            intake.loaded_bytes.saturating_add(extent.length * u64::from(is_loaded));
        intake.taken_bytes = intake.taken_bytes.saturating_add(extent.length * u64::from(is_taken));
    }

    fn fact(&mut self, time_ns: u64, fact: &Fact) {
        match fact {
            Fact::File(file) => _ = self.sizes.insert(file.id, file.size_bytes),
            Fact::LoadRestarted if let Some(open) = &mut self.open => {
                let is_model = |(file, own): (&FileId, &Intake)| {
                    self.sizes.get(file).is_some_and(|size| own.taken_bytes >= size / TAKEN_DIVISOR)
                };
                if !open.files.iter().any(is_model) {
                    open.trial_ns = open.duration_until(time_ns);
                }
            }
            Fact::Phase { name, .. } => self.enter(time_ns, name),
            _ => {}
        }
    }

    fn enter(&mut self, time_ns: u64, phase: &str) {
        if let Some(open) = &mut self.open {
            (open.duration_ns, open.since_ns) = (open.duration_until(time_ns), None);
        }
        if phase == name::LOAD {
            self.open
                .get_or_insert_with(|| Attempt { start_ns: time_ns, ..Attempt::default() })
                .since_ns = Some(time_ns);
        } else if PhaseRole::of(phase) != PhaseRole::Loading && self.ended.len() < MAX_LOADS {
            self.ended.extend(self.open.take());
        }
    }

    pub fn list(&self, report: &Report) -> Vec<Load> {
        let (sets, total) = (report.file_sets(), &report.total.row);
        let sees_loads = total.measures.unmeasured.noted(Metric::Loaded).map_or(Ok(()), Err);
        let of_attempt = |attempt: &Attempt| {
            let loads = sets.iter().filter_map(|set| {
                let sum = |figure: fn(&Intake) -> u64| {
                    set.sum(|file| attempt.files.get(&file.id).map(figure).or(Some(0)))
                };
                let mut unmeasured = Unmeasured::default();
                (sum(|own| own.taken_bytes)? > set.size_bytes()? / TAKEN_DIVISOR).then_some(Load {
                    path: set.path.clone(),
                    start_ns: attempt.start_ns,
                    duration_ns: attempt.duration_until(total.duration_ns),
                    loaded_bytes: unmeasured
                        .note("loaded_bytes", sees_loads.and(Ok(sum(|own| own.loaded_bytes)?))),
                    trial_ns: attempt.trial_ns,
                    unmeasured,
                })
            });
            Vec::from_iter(loads)
        };
        self.ended.iter().chain(&self.open).flat_map(of_attempt).collect()
    }
}

impl Attempt {
    fn duration_until(&self, time_ns: u64) -> u64 {
        self.duration_ns
            .saturating_add(self.since_ns.map_or(0, |since_ns| time_ns.saturating_sub(since_ns)))
    }
}
