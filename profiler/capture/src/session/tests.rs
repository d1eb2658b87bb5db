//! Runs a session on scripted observations of a process that does not exist.

use std::{io, sync::mpsc};

use faultscope_host::options::{BackendKind, SampleRate};
use faultscope_phases::Cue;
use faultscope_trace::{EventKind, FileId, PhaseSource, Place};

use super::*;
use crate::{
    backend::{Backend, CacheKey, Capabilities, Observation, Seen},
    cpu_samples::CpuSampler,
    models::Models,
    probes::Probes,
    recorder::Recorder,
};

const PID: u32 = i32::MAX as u32;

struct Script(std::vec::IntoIter<(u64, Seen)>);

impl Backend for Script {
    fn kind(&self) -> BackendKind {
        BackendKind::Ebpf
    }
    fn capabilities(&self) -> Capabilities {
        Capabilities { sees_faults: true, sees_calls: true }
    }
    fn watch_file(&mut self, _: FileId, _: &std::fs::File, _: CacheKey) -> io::Result<()> {
        Ok(())
    }
    fn next(&mut self) -> Option<Observation> {
        let (time_ns, seen) = self.0.next()?;
        Some(Observation { time_ns, tid: PID, slept: false, held: false, seen: Some(seen) })
    }
    fn stop(&mut self) {}
    fn losses(&mut self) -> Vec<(&'static str, u64)> {
        vec![("ring", 2)]
    }
}

#[test]
fn what_came_before_a_marker_is_recorded_before_its_phase_and_a_loss_only_once() {
    let fault = |start_ns| Seen::Fault { start_ns, address: 0x1010, major: false, stack: None };
    let script = vec![
        (15, Seen::Inserted { file: 0, pages: 0..1 }),
        (20, fault(Some(10))),
        (40, fault(Some(30))),
    ];
    let (sink, events) = mpsc::channel();
    let models = Models::new(false, false, Default::default());
    let mut scene =
        Scene::new(Box::new(Script(script.into_iter())), models, Recorder::new(sink, 0));
    let sampler = CpuSampler::new(SampleRate::Never, &mut scene.recorder);
    let phases =
        PhaseFinder::new(Probes::new(Default::default(), None, false, false), sampler, Vec::new());
    let root = Root { pid: PID, is_launched: true, ..Root::default() };
    let mut session = Session::new(
        root,
        Contact::Passive,
        Default::default(),
        scene,
        phases,
        WorkingSet::Off,
        false,
    );
    session.begin().unwrap();
    session.scene.table.map(PID, 0x1000..0x2000, Place { file: 0, offset: 0 });
    session.announced_cue(PhaseSource::Markers, Cue::enter("decode"));
    session.gauges.record_losses(&mut session.scene);
    session.finish(Outcome::default()).unwrap();
    let recorded = events.iter().filter_map(|event| match event.kind {
        EventKind::Inserted(_) => Some("inserted".to_owned()),
        EventKind::Fault(fault) => Some(format!("at {}, {}", fault.place?.offset, fault.blocked)),
        EventKind::Fact(fact) => match *fact {
            Fact::Phase { name, .. } => Some(name),
            Fact::Lost { count, .. } => Some(format!("lost {count}")),
            _ => None,
        },
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(recorded),
        ["inserted", "at 16, true", "at 16, false", "decode", "lost 2"]
    );
}
