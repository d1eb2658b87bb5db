//! The first pass: everything that the facts alone tell.

use std::collections::{BTreeMap, HashMap};

use super::{energy::Readings, layout::Layout, timeline::Timeline};
use crate::trace::{
    Fact, FileId, Header, ModelFile, Outcome, PhaseSource, RefusedLock,
    paging::{Calibration, Pinning},
};

pub struct Model {
    pub file: ModelFile,
    pub layout: Layout,
    pub was_mapped: bool,
    pub is_sized: bool,
}

pub struct Outline {
    pub header: Header,
    pub models: Vec<Model>,
    model_indices: HashMap<FileId, usize>,
    pub timeline: Timeline,
    pub phase_source: Option<PhaseSource>,
    pub gpu: Option<String>,
    pub readings: Readings,
    pub calibration: Option<Calibration>,
    pub pinning: Option<Pinning>,
    pub whole_requests: bool,
    pub samples_pages: bool,
    /// Why the mappings could not be emptied, the last time that happened.
    pub not_dropped: Option<String>,
    pub stacks: HashMap<u32, Vec<String>>,
    pub refused_locks: Vec<RefusedLock>,
    /// Reasons by JSON key.
    pub unmeasured: HashMap<String, String>,
    pub lost: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    pub outcome: Option<Outcome>,
}

impl Outline {
    pub fn new(header: Header) -> Self {
        Self {
            header,
            models: Vec::new(),
            model_indices: HashMap::new(),
            timeline: Timeline::new(),
            phase_source: None,
            gpu: None,
            readings: Readings::default(),
            calibration: None,
            pinning: None,
            whole_requests: false,
            samples_pages: false,
            not_dropped: None,
            stacks: HashMap::new(),
            refused_locks: Vec::new(),
            unmeasured: HashMap::new(),
            lost: BTreeMap::new(),
            warnings: Vec::new(),
            outcome: None,
        }
    }

    pub fn add(&mut self, time_ns: u64, fact: Fact) {
        match fact {
            Fact::File(file) => {
                self.model_indices.insert(file.id, self.models.len());
                let layout = Layout::of(&file);
                self.models.push(Model { layout, file, was_mapped: false, is_sized: true });
            }
            Fact::Unsized { file } => {
                if let Some(index) = self.model_index(file) {
                    self.models[index].is_sized = false;
                }
            }
            Fact::WholeRequests => self.whole_requests = true,
            Fact::SamplesPages => self.samples_pages = true,
            Fact::NotDropped { reason } => self.not_dropped = Some(reason),
            Fact::Stack { id, frames } => drop(self.stacks.insert(id, frames)),
            Fact::LockRefused(lock) => self.refused_locks.push(lock),
            Fact::Mapped(extent) => {
                if let Some(index) = self.model_index(extent.file) {
                    self.models[index].was_mapped = true;
                }
            }
            Fact::Phase { name, source, tokens } => {
                self.phase_source = Some(self.phase_source.map_or(source, |best| best.min(source)));
                self.timeline.begin_span(time_ns, name, tokens);
            }
            Fact::Rename { name } => self.timeline.rename_span(name),
            Fact::Step { tokens } => self.timeline.begin_step(time_ns, tokens),
            Fact::StepEnd => drop(self.timeline.end_step(time_ns)),
            Fact::Memory { target, system } => self.timeline.add_memory(target, system),
            Fact::Sensors(sensors) => self.readings.describe(sensors),
            Fact::Reading(reading) => self.readings.add(time_ns, reading),
            Fact::Calibration(calibration) => self.calibration = Some(calibration),
            Fact::Pinning(pinning) => self.pinning = Some(pinning),
            Fact::GpuOpened { device } => self.gpu = Some(device),
            Fact::Unmeasured { key, reason } => drop(self.unmeasured.insert(key, reason)),
            Fact::Lost { cause, count } => {
                let total = self.lost.entry(cause).or_default();
                *total = total.saturating_add(count);
            }
            Fact::Warning { message } => self.warnings.push(message),
            Fact::End(outcome) => self.outcome = Some(outcome),
            Fact::KernelCounts(counts) => self.timeline.add_kernel_counts(counts),
            Fact::Sample(_) | Fact::Dropped(_) | Fact::Unsampled { .. } | Fact::Held { .. } | Fact::Unknown => {}
        }
    }

    /// `None` when the chunk that described the file is damaged.
    pub fn model_index(&self, id: FileId) -> Option<usize> {
        // Ids are indices unless a chunk is missing, and this runs for every event.
        match self.models.get(id as usize) {
            Some(model) if model.file.id == id => Some(id as usize),
            _ => self.model_indices.get(&id).copied(),
        }
    }

    pub fn page_size(&self) -> u64 {
        self.header.system.page_size
    }
}
