//! One recording from start to end: the order in which things are set up and taken down.

use std::{os::unix::net::UnixListener, thread, time::Instant};

use anyhow::{Context, Result, ensure};
use faultscope_host::{options::PinSize, output::Output};
use faultscope_sys::cgroup::{Cgroup, MemoryLimit};
use faultscope_trace::{Fact, Outcome};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::{SigHandler, SigmaskHow, Signal, signal},
};

use super::{
    Companion, Request, Target,
    announcements::{output::Relay, socket::Socket},
    backend::{self, Choice},
    contact::Contact,
    cpu_samples::CpuSampler,
    event_loop::{self, EventLoop},
    models::Models,
    outcome::Start,
    phase_finder::PhaseFinder,
    phase_sources::PhaseSources,
    power::Meter,
    preparation::Preparation,
    probes::Probes,
    progress::Progress,
    recorder::Recorder,
    scene::Scene,
    scout::Scout,
    session::{Root, Session},
    target::{Child, Launch},
    trace_file::TraceFile,
};

const NOT_BEGUN: &str = "the command was ended before it began, so nothing was recorded";
const PASSIVE: &str = "--passive never stops the target, so it finds models slightly late, tracks \
                       no reads or copies, and gives working sets as lower bounds";

pub struct Recorded {
    pub outcome: Outcome,
    /// Why writing stopped early. The trace holds everything up to that point.
    pub write_error: Option<std::io::Error>,
}

/// Writes a trace to `file`, calling `on_start` once the target is really running. No other thread
/// may be running. Interrupts stay blocked afterwards, so that the report is still written.
pub fn record(
    request: &Request,
    file: Output,
    companion: Option<Box<dyn Companion>>,
    on_start: impl FnOnce() -> Result<()> + Send,
) -> Result<Recorded> {
    let prepared = Preparation::of(request)?;
    if let Some(own) = Cgroup::of(std::process::id()) {
        own.remove_leftovers();
    }
    let limit = prepared.memory_limit_bytes.map(MemoryLimit::create).transpose()?;
    let signal_mask = event_loop::signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let (relay, outputs) = (!prepared.phases.output_rules.is_empty())
        .then(|| Relay::open(!request.output_rules.is_empty()))
        .transpose()?
        .unzip();
    let (socket, root, child) = match &request.target {
        Target::Command(command) => {
            let socket = Socket::for_command();
            let (user, marker_socket) =
                (request.user.as_ref(), socket.as_ref().and_then(|socket| socket.path.as_deref()));
            let (is_paged, variable) = (request.pin.is_some(), None);
            let child =
                Launch { command, user, marker_socket, outputs, signal_mask, is_paged, variable }
                    .fork()?;
            (socket.map_or_else(|| Socket::for_running(child.pid), Ok)?, child.pid, Some(child))
        }
        &Target::Running(pid) => {
            ignore_job_control();
            (Socket::for_running(pid)?, pid, None)
        }
    };
    prepare_own_process();
    if let Some(limit) = &limit {
        limit.admit(root)?;
    }
    let Socket { listener: markers, shortfall: no_markers, path: _socket_file } = socket;
    let tracer = Tracer { request, prepared, root, child, markers, no_markers, relay, companion };
    // When the tracer thread exits, the kernel detaches all its tracees without stopping them.
    let joined = thread::scope(|scope| scope.spawn(|| tracer.run(file, on_start)).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Called after the fork, so that the command inherits none of these settings.
fn prepare_own_process() {
    raise_descriptor_limit();
    // SAFETY: no handler is installed. If SIGCHLD stayed ignored, no stop would be signalled.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Raises the limit on open files, since each thread of the target needs three.
pub fn raise_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Ctrl-Z would suspend only faultscope, and an attached target would then block at its next stop.
fn ignore_job_control() {
    for stop in [Signal::SIGTSTP, Signal::SIGTTOU] {
        // SAFETY: no handler is installed.
        let _ = unsafe { signal(stop, SigHandler::SigIgn) };
    }
}

struct Tracer<'a> {
    request: &'a Request,
    prepared: Preparation,
    root: u32,
    child: Option<Child>,
    markers: UnixListener,
    no_markers: Option<String>,
    relay: Option<Relay>,
    companion: Option<Box<dyn Companion>>,
}

impl Tracer<'_> {
    fn run(self, file: Output, on_start: impl FnOnce() -> Result<()>) -> Result<Recorded> {
        let Self { request, prepared, root, mut child, markers, no_markers, relay, mut companion } =
            self;
        // This can be slow, so it comes before ptrace attaches and the target depends on us.
        let mut meter = Meter::prepare(&request.power, child.is_some());
        let Choice { mut backend, shortfall } = match request.is_passive {
            true => Choice::passive(request.backend)?,
            false => backend::choose(request.backend)?,
        };
        let contact = Contact::choose(request, root, prepared.phases.mechanism, &mut *backend)?;
        let header = prepared.header(backend.kind())?;
        let trace_file =
            TraceFile::begin(file, &header, request.keep).context("cannot write the trace")?;
        let mut recorder = Recorder::new(trace_file, header.clock.monotonic_ns);
        meter.start(recorder.side_facts());
        let models = Models::new(prepared.named_models.is_empty(), prepared.evicts, header.engines);
        let passive = request.is_passive.then(|| PASSIVE.to_owned());
        passive.into_iter().chain(shortfall).chain(no_markers).for_each(|line| recorder.warn(line));
        let mut root_process = Root { pid: root, is_launched: child.is_some(), ..Root::default() };
        let mut expected = prepared.models_in_command(request);
        if contact.stops_at_calls() && request.pin.is_none() {
            root_process.expected_models = std::mem::take(&mut expected);
        }
        let mut files = prepared.named_models;
        files.extend(expected);
        let paths = Vec::from_iter(files.iter().map(|(_, path)| path.clone()));
        let mut scene = Scene::new(backend, models, recorder);
        scene.add_models(files);
        let PhaseSources { recipes, mechanism, output_rules, uprobe_trial: _kept_open } =
            prepared.phases;
        let mechanism = mechanism
            .filter(|mechanism| !contact.is_passive() || mechanism.needs_no_hold(&*scene.backend));
        // With `--pin auto`, the pager probes the routes itself and forwards them.
        let wants_routes = request.experts && !matches!(request.pin, Some(PinSize::Auto));
        if request.experts {
            scene.recorder.fact(Fact::WantsRoutes);
        }
        let probes = Probes::new(recipes, mechanism, wants_routes, contact.is_following());
        let scout = Scout::new(&*scene.backend, &contact);
        let sampler = CpuSampler::new(request.sample_rate, &mut scene.recorder);
        let phases = PhaseFinder::new(probes, sampler, request.section_rules.clone());
        let mut session = Session::new(
            root_process,
            contact,
            scout,
            scene,
            phases,
            request.working_set,
            request.stacks,
        );
        let (phase_sender, output_phases) = tokio::sync::mpsc::unbounded_channel();
        let relays = relay.map(|relay| relay.start(&output_rules, &phase_sender)).transpose()?;

        if let Some(companion) = &mut companion {
            let warnings = companion.start(root, &paths, session.scene.recorder.side_facts())?;
            warnings.into_iter().for_each(|line| session.scene.recorder.warn(line));
        }
        let start = Start::of(root);
        session.begin()?;
        if let Some(child) = &mut child {
            ensure!(!event_loop::is_interrupted(), NOT_BEGUN);
            child.release()?;
            if !session.tether.contact.stops_at_calls() {
                child.failure().map_or(Ok(()), Err)?;
                session.root.has_execed = true;
            }
        }
        let event_loop = EventLoop {
            session: &mut session,
            launched: child.as_ref().map(|child| child.pid),
            markers,
            output_phases,
            duration: request.duration,
            progress: request.progress.then(Progress::start),
        };
        let announced = event_loop.run(on_start)?;
        if let Some(child) = &mut child {
            child.failure().map_or(Ok(()), Err)?;
            ensure!(session.root.has_execed, NOT_BEGUN);
        }
        for rule in request.output_rules.iter().filter(|rule| !announced.contains(&rule.phase)) {
            session
                .scene
                .recorder
                .warn(format!("--phase-on {}: no line of the output matched", rule.phase));
        }

        let ended = companion.map(|mut companion| companion.finish()).unwrap_or_default();
        ended.facts.into_iter().for_each(|fact| session.scene.recorder.fact(fact));
        let other_kills = ended.was_killed.into();
        let outcome = start.outcome(&session, request.memory_limit.is_some(), other_kills);
        meter.stop();
        let write_error = session.finish(outcome.clone()).err();
        if let Some(relays) = relays {
            // A stalled reader of the output must not keep faultscope from exiting on a signal.
            let since = Instant::now();
            let was_signalled = outcome.on_request && request.duration.is_none();
            let is_overdue = || was_signalled && since.elapsed() > event_loop::GRACE;
            relays.finish(|| is_overdue() || event_loop::is_interrupted());
        }
        Ok(Recorded { outcome, write_error })
    }
}
