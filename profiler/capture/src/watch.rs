//! Watches a running process for a live view. It is never stopped, and its markers are ignored.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::Result;
use faultscope_host::options::{PhaseMethod, PowerOptions, SampleRate, WorkingSet};
use faultscope_trace::{EventSink, Header, Outcome};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::{
    Request, Target,
    backend::Choice,
    contact::Contact,
    cpu_samples::CpuSampler,
    gauges,
    models::Models,
    phase_finder::PhaseFinder,
    power::Meter,
    preparation::Preparation,
    probes::Probes,
    recorder::Recorder,
    recording::raise_descriptor_limit,
    scene::Scene,
    session::{Root, Session},
};

const FLUSH_EVERY: Duration = Duration::from_secs(1);

/// Returns when the process has ended. `models` are those that it no longer has open. The sink is
/// flushed each second.
pub fn watch<S: EventSink + 'static>(
    pid: u32,
    models: Vec<std::path::PathBuf>,
    power: PowerOptions,
    sink_for: impl FnOnce(&Header) -> io::Result<S>,
) -> Result<()> {
    let request = Request {
        target: Target::Running(pid),
        models,
        cold: false,
        memory_limit: None,
        backend: None,
        is_passive: true,
        follows: false,
        // Clearing accessed bits for days would change what the kernel chooses to evict.
        working_set: WorkingSet::Off,
        sample_rate: SampleRate::Auto,
        stacks: false,
        experts: false,
        pin: None,
        power,
        duration: None,
        keep: None,
        phase_method: PhaseMethod::Auto,
        recipes: Default::default(),
        uses_built_in_recipes: true,
        output_rules: Vec::new(),
        section_rules: Vec::new(),
        progress: false,
        user: None,
    };
    raise_descriptor_limit();
    let prepared = Preparation::of(&request)?;
    let mut meter = Meter::prepare(&request.power, false);
    let Choice { backend, shortfall } = Choice::passive(None)?;
    let header = prepared.header(backend.kind())?;
    let mut recorder = Recorder::new(sink_for(&header)?, header.clock.monotonic_ns);
    meter.start(recorder.side_facts());
    shortfall.into_iter().for_each(|line| recorder.warn(line));
    let models = Models::new(true, false, header.engines).for_live_view();
    let mut scene = Scene::new(backend, models, recorder);
    scene.add_models(prepared.named_models);
    let mechanism =
        prepared.phases.mechanism.filter(|&mechanism| mechanism.needs_no_hold(&*scene.backend));
    let probes = Probes::new(prepared.phases.recipes, mechanism, false, false);
    let sampler = CpuSampler::new(request.sample_rate, &mut scene.recorder);
    let phases = PhaseFinder::new(probes, sampler, Vec::new());
    let root = Root { pid, ..Root::default() };
    let mut session = Session::new(
        root,
        Contact::Passive,
        Default::default(),
        scene,
        phases,
        request.working_set,
        false,
    );
    let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for ring in
        session.scene.backend.wakeup_fd().into_iter().chain(session.phases.sampler.wakeup_fd())
    {
        // Edge-triggered: one record makes the ring readable, but only a wakeup is urgent.
        wakeups.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
    }
    session.begin()?;
    while !session.is_over() {
        // A live view cannot wait for a boundary or the end.
        session.gauges.record_memory(&mut session.scene);
        gauges::record_kernel_counts(None, &mut session.scene);
        session.gauges.record_losses(&mut session.scene);
        session.gauges.pager.record(&mut session.scene);
        session.scene.recorder.flush();
        drain_for(FLUSH_EVERY, &wakeups, &mut session);
        session.tick();
    }
    meter.stop();
    Ok(session.finish(Outcome::default())?)
}

fn drain_for(time: Duration, wakeups: &Epoll, session: &mut Session) {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        let timeout = EpollTimeout::try_from(left + Duration::from_millis(1));
        let _ = wakeups.wait(&mut [EpollEvent::empty()], timeout.unwrap_or(EpollTimeout::ZERO));
        session.drain();
    }
}
