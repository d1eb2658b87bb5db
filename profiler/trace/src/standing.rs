//! Tracks the facts still in force, with which a trace must open when its start is cut off.

use std::collections::{BTreeMap, HashSet};

use super::{Event, EventKind, Fact, FileId, Sample, SampleKind};

/// Bounds memory: a server that loads one model after another reports new copies indefinitely.
const MAX_LASTING: usize = 1 << 14;

#[derive(Default)]
pub struct Standing {
    /// The facts that stay in force once they are recorded.
    lasting: Vec<Fact>,
    mapped: HashSet<FileId>,
    pub moment: Moment,
}

/// The state that later events overwrite. A clone of it describes one point in the run.
#[derive(Clone, Default)]
pub struct Moment {
    lasting_count: usize,
    cached_bytes: BTreeMap<FileId, Option<u64>>,
    phase: Option<Fact>,
    kernel_counts: Option<Fact>,
    memory: Option<Fact>,
    sample: Option<std::sync::Arc<Sample>>,
}

impl Standing {
    pub fn observe(&mut self, event: &Event) {
        let (extent, sign) = match &event.kind {
            EventKind::Inserted(extent) => (extent, 1),
            EventKind::Evicted(extent) => (extent, -1),
            EventKind::Fact(fact) => return self.note(fact),
            EventKind::Fault(_) | EventKind::Wait(_) | EventKind::Cpu(_) => return,
        };
        if let Some(Some(bytes)) = self.moment.cached_bytes.get_mut(&extent.file) {
            *bytes = bytes.saturating_add_signed(sign * extent.length as i64);
        }
    }

    fn note(&mut self, fact: &Fact) {
        let moment = &mut self.moment;
        match fact {
            Fact::Phase { name, source, .. } => {
                moment.phase =
                    Some(Fact::Phase { name: name.clone(), source: *source, tokens: None });
            }
            Fact::Rename { name: new } => {
                if let Some(Fact::Phase { name, .. }) = &mut moment.phase {
                    name.clone_from(new);
                }
            }
            Fact::KernelCounts(_) => moment.kernel_counts = Some(fact.clone()),
            Fact::Memory { .. } => moment.memory = Some(fact.clone()),
            Fact::Sample(sample) if sample.kind != SampleKind::Interim => {
                moment.sample =
                    Some(Sample { kind: SampleKind::Baseline, ..sample.clone() }.into());
            }
            Fact::Mapped(extent) if !self.mapped.insert(extent.file) => {}
            Fact::File(file) => {
                moment.cached_bytes.insert(file.id, file.cached_bytes);
                self.lasting.push(fact.clone());
            }
            Fact::CallsUnseen if self.lasting.contains(fact) => {}
            Fact::Mapped(_)
            | Fact::CallsUnseen
            | Fact::Shape { .. }
            | Fact::CpuQuota { .. }
            | Fact::Pager { .. }
            | Fact::Engine { .. }
            | Fact::Library { .. }
            | Fact::WholeRequests
            | Fact::SamplesPages
            | Fact::WantsRoutes
            | Fact::FollowsCopies
            | Fact::Copied { .. }
            | Fact::Stack { .. }
            | Fact::ReadaheadOff { .. }
            | Fact::Sensors(_)
            | Fact::GpuOpened { .. }
            | Fact::GpuLibrary
            | Fact::Guessed { .. }
            | Fact::ReadWhole { .. }
            | Fact::Resized { .. }
            | Fact::Missing { .. }
            | Fact::Warning { .. }
                if self.lasting.len() < MAX_LASTING =>
            {
                self.lasting.push(fact.clone())
            }
            _ => {}
        }
        moment.lasting_count = self.lasting.len();
    }

    pub fn facts_at(&self, moment: &Moment) -> impl Iterator<Item = Fact> {
        let lasting = self.lasting[..moment.lasting_count].iter().cloned().map(|mut fact| {
            if let Fact::File(file) = &mut fact {
                file.cached_bytes =
                    moment.cached_bytes[&file.id].map(|bytes| bytes.min(file.size_bytes));
            }
            fact
        });
        let sample = moment.sample.as_deref().cloned().map(Fact::Sample);
        // The `Phase` fact below ends an empty first span, which needs a boundary sample too.
        let ended = (sample.is_some() && moment.phase.is_some()).then(|| {
            Fact::Sample(Sample { kind: SampleKind::Boundary, held: true, mappings: Vec::new() })
        });
        let latest = [
            moment.kernel_counts.clone(),
            ended,
            moment.phase.clone(),
            sample,
            moment.memory.clone(),
        ];
        lasting.chain(latest.into_iter().flatten())
    }
}
