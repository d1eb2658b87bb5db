//! The sources of cues inside the target, and the tracker that turns cues into phases.

use faultscope_engines::name;
use faultscope_phases::{Cue, PhaseRole, Tracker, marks::PhaseRule};

use crate::{
    activity::Activity,
    cpu_samples::CpuSampler,
    probes::{Caller, Probes},
    process_table::ProcessTable,
    scene::Scene,
    sections::Sections,
    target::counters,
};

pub struct PhaseFinder {
    pub probes: Probes,
    pub sections: Sections,
    pub sampler: CpuSampler,
    pub tracker: Tracker,
    activity: Activity,
}

impl PhaseFinder {
    pub fn new(probes: Probes, sampler: CpuSampler, section_rules: Vec<PhaseRule>) -> Self {
        let sections = Sections::new(section_rules);
        Self {
            probes,
            sections,
            sampler,
            tracker: Tracker::default(),
            activity: Activity::default(),
        }
    }

    pub fn role(&self) -> PhaseRole {
        PhaseRole::of(self.tracker.phase())
    }

    pub fn is_loading(&self) -> bool {
        self.role() == PhaseRole::Loading
    }

    pub fn is_in_step(&self, tid: u32, table: &ProcessTable) -> bool {
        table.pid_of(tid).is_some_and(|pid| self.probes.is_in_step(Caller { pid, tid }))
    }

    /// Whether a known engine is loading, or is in a step that may turn out to be its warm-up.
    pub fn is_starting(&self) -> bool {
        self.probes.engine.is_probed()
            && (self.is_loading() || self.tracker.lone_step_tokens().is_some())
    }

    /// Whether finding a model open in this process should begin `load`. `is_new` says that the
    /// opening itself was seen.
    pub fn begins_load(
        &self,
        pid: u32,
        is_new: bool,
        is_launched: bool,
        stops_at_calls: bool,
    ) -> bool {
        // A probe may come too late for the loading function of a target that is not held.
        let may_be_late = !stops_at_calls && self.probes.engine.is_probed() && self.is_loading();
        let is_first =
            is_new || (may_be_late && is_launched && self.tracker.phase() == name::STARTUP);
        is_first && (may_be_late || self.probes.loads_unseen(pid))
    }

    pub fn is_activity_due(&self, time_ns: u64) -> bool {
        self.probes.engine.is_probed() && self.activity.is_due(time_ns)
    }

    /// Returns a cue once the target has been quiet, or busy, for long.
    pub fn read_activity(&mut self, time_ns: u64, scene: &Scene) -> Option<Cue> {
        let usage = Vec::from_iter(scene.table.pids().into_iter().filter_map(counters::of_running));
        self.activity.observe(time_ns, &usage, scene.recorder.totals.loaded_bytes)
    }
}
