//! Decides, from the cues of every source, when spans and steps begin.

use faultscope_engines::name;
use faultscope_trace::{Fact, PhaseSource};

use super::{Cue, Device, PhaseRole, device::DeviceWork};

/// An engine that stays out of its step function for this long is waiting for a request.
pub const IDLE_AFTER_NS: u64 = 1_000_000_000;
/// Being busy this long between steps is too much for sampling a token or handling a request.
const UNSEEN_WORK_NS: u64 = 3_000_000_000;
const UNSEEN_WORK: &str = "the target was busy outside the engine's known functions, and that \
                           time is reported as idle; if it was inference, add a --recipe for it";

/// What the caller must do in response to a cue. Actions are carried out in order.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Take the measurements of the span that is ending, such as its working set.
    EndSpan,
    /// Record this fact, dated after those measurements.
    Record(Fact),
    RecordAt(u64, Fact),
}

/// What the engine has run since it loaded its model, warm-ups aside.
enum SinceLoad {
    Nothing,
    OneStep { tokens: u64 },
    RealWork,
}

pub struct Tracker {
    phase: String,
    /// The most exact source seen so far. Cues from less exact ones are ignored.
    best_source: PhaseSource,
    /// When the last step ended, unless another has begun.
    step_ended_ns: Option<u64>,
    since_load: SinceLoad,
    /// The loading phase that `idle` interrupted when the target went quiet, to resume later.
    paused_phase: Option<String>,
    span_has_steps: bool,
    device_work: DeviceWork,
    has_warned: bool,
}

impl Default for Tracker {
    fn default() -> Self {
        Self {
            phase: name::STARTUP.to_owned(),
            best_source: PhaseSource::Output,
            step_ended_ns: None,
            since_load: SinceLoad::RealWork,
            paused_phase: None,
            span_has_steps: false,
            device_work: DeviceWork::default(),
            has_warned: false,
        }
    }
}

impl Tracker {
    pub fn phase(&self) -> &str {
        &self.phase
    }

    pub fn hears_markers(&self) -> bool {
        self.best_source == PhaseSource::Markers
    }

    /// The size of the only step since loading, which may yet turn out to be a warm-up.
    pub fn lone_step_tokens(&self) -> Option<u64> {
        match self.since_load {
            SinceLoad::OneStep { tokens } => Some(tokens),
            SinceLoad::Nothing | SinceLoad::RealWork => None,
        }
    }

    pub fn set_device(&mut self, device: Device) {
        self.device_work.device = device;
    }

    /// Whether a probe's cue would end the open span.
    pub fn would_end_span(&self, time_ns: u64, cue: &Cue) -> bool {
        let is_new = |name: &str| name != self.phase || self.idle_since(time_ns).is_some();
        !self.hears_markers() && matches!(cue, Cue::Enter { name } if is_new(name))
    }

    /// Call periodically, so that a long wait for a device does not count as idle while it lasts.
    pub fn tick(&mut self, time_ns: u64) -> Vec<Action> {
        match self.step_ended_ns {
            Some(ended_ns) if self.device_work.is_blocked(time_ns, ended_ns) => {
                self.prolong_step(time_ns)
            }
            _ => Vec::new(),
        }
    }

    pub fn cue(&mut self, time_ns: u64, source: PhaseSource, cue: Cue) -> Vec<Action> {
        // A server may mark its requests, and leave its phases to the probes.
        if !matches!(cue, Cue::Request(_)) {
            if source > self.best_source {
                return Vec::new();
            }
            self.best_source = source;
        }
        match cue {
            Cue::Request(mark) => vec![Action::Record(Fact::Request(mark))],
            Cue::Sequences { tokens } => vec![Action::Record(Fact::Sequences { tokens })],
            Cue::Prompt { sequence, is_from_start } => {
                vec![Action::Record(Fact::Prompt { sequence, is_from_start })]
            }
            Cue::Enter { name } if name == name::LOAD && self.phase == name => {
                vec![Action::Record(Fact::LoadRestarted)]
            }
            Cue::Begin { name, tokens } => self.begin(time_ns, name, tokens),
            Cue::Enter { name } => self.enter(time_ns, name),
            Cue::Step { tokens } => self.step(time_ns, tokens),
            Cue::AlsoDecoded { tokens } => vec![Action::Record(Fact::AlsoDecoded { tokens })],
            Cue::Continue { name } => self.continue_step(time_ns, name),
            Cue::StepEnded => vec![self.end_step(time_ns)],
            Cue::StepQueued => {
                self.device_work.step_queued();
                vec![self.end_step(time_ns)]
            }
            Cue::WaitBegan => {
                // Loading also waits in ways that no recipe names, so a sum for it would be too low.
                if PhaseRole::of(&self.phase) != PhaseRole::Loading {
                    self.device_work.wait_began(time_ns);
                }
                Vec::new()
            }
            Cue::WaitEnded => self.end_wait(time_ns),
            Cue::Reset { warmup_tokens } => self.reset(warmup_tokens),
            Cue::Quiet { since_ns } => self.quiet(since_ns),
            Cue::Busy { since_ns } => self.busy(time_ns, since_ns),
        }
    }

    /// Whether nothing has said that loading is over, though the scan could. A program that sends
    /// markers or prints its phases says so itself.
    pub fn awaits_scan(&self) -> bool {
        let is_announced = match self.best_source {
            PhaseSource::Markers => true,
            PhaseSource::Output => self.phase != name::STARTUP,
            _ => false,
        };
        !is_announced && PhaseRole::of(&self.phase) == PhaseRole::Loading
    }

    /// The weights are being swept again and again, so loading is over. The analysis finds when it
    /// ended; this boundary only lets the weights' use be measured apart from their loading.
    pub fn scan_began(&mut self, time_ns: u64) -> Vec<Action> {
        let source = std::mem::replace(&mut self.best_source, PhaseSource::Scan);
        let actions = self.begin(time_ns, name::COMPUTE.to_owned(), None);
        self.best_source = source;
        actions
    }

    /// Whether the probes or the markers account for what the engine is doing now.
    pub fn is_in_known_work(&self) -> bool {
        let is_stepping = self.span_has_steps && self.step_ended_ns.is_none();
        let is_named_work =
            PhaseRole::of(&self.phase) == PhaseRole::Working && self.phase != name::COMPUTE;
        self.hears_markers() || is_stepping || (is_named_work && !self.span_has_steps)
    }

    /// Ends the last span.
    pub fn finish(&mut self, time_ns: u64) -> Vec<Action> {
        let mut actions = self.end_wait(time_ns);
        actions.push(Action::RecordAt(time_ns, Fact::StepEnd));
        actions.extend(unawaited(self.device_work.take_unawaited()));
        let waited = self.device_work.take_waited_ns();
        actions.extend(waited.map(|duration_ns| Action::Record(Fact::DeviceWait { duration_ns })));
        actions.push(Action::EndSpan);
        if let Some(since_ns) = self.idle_since(time_ns) {
            actions.push(Action::RecordAt(since_ns, self.phase_fact(name::IDLE, None)));
        }
        self.step_ended_ns = None;
        actions
    }

    fn enter(&mut self, time_ns: u64, name: String) -> Vec<Action> {
        if name == self.phase && self.idle_since(time_ns).is_none() {
            return Vec::new();
        }
        self.begin(time_ns, name, None)
    }

    fn begin(&mut self, time_ns: u64, name: String, tokens: Option<u64>) -> Vec<Action> {
        let mut actions = self.finish(time_ns);
        if PhaseRole::of(&name) == PhaseRole::Loading {
            self.since_load = SinceLoad::Nothing;
        }
        actions.push(Action::Record(self.phase_fact(&name, tokens)));
        (self.phase, self.paused_phase, self.span_has_steps) = (name, None, false);
        actions
    }

    fn step(&mut self, time_ns: u64, tokens: Option<u64>) -> Vec<Action> {
        let pause_ns = self.step_ended_ns.take().map_or(0, |ns| time_ns.saturating_sub(ns));
        let unseen_ends = unawaited(self.device_work.step_began(pause_ns));
        self.span_has_steps = true;
        self.since_load = match (&self.since_load, tokens) {
            (SinceLoad::Nothing, None) => SinceLoad::Nothing,
            (SinceLoad::Nothing, Some(tokens)) => SinceLoad::OneStep { tokens },
            (SinceLoad::OneStep { .. } | SinceLoad::RealWork, _) => SinceLoad::RealWork,
        };
        unseen_ends.into_iter().chain([Action::Record(Fact::Step { tokens })]).collect()
    }

    fn end_step(&mut self, time_ns: u64) -> Action {
        self.step_ended_ns = Some(time_ns);
        Action::RecordAt(time_ns, Fact::StepEnd)
    }

    /// Extends the last step, whose function has already returned, to `until_ns`.
    fn prolong_step(&mut self, until_ns: u64) -> Vec<Action> {
        match self.step_ended_ns.filter(|&ended_ns| ended_ns < until_ns) {
            Some(_) => vec![Action::RecordAt(until_ns, Fact::StepResumed), self.end_step(until_ns)],
            None => Vec::new(),
        }
    }

    fn end_wait(&mut self, time_ns: u64) -> Vec<Action> {
        match self.device_work.wait_ended(time_ns, self.step_ended_ns) {
            true => self.prolong_step(time_ns),
            false => Vec::new(),
        }
    }

    fn continue_step(&mut self, time_ns: u64, name: String) -> Vec<Action> {
        let follows_step = self.phase != name
            && PhaseRole::of(&self.phase) == PhaseRole::Working
            && self.idle_since(time_ns).is_none();
        if follows_step {
            self.step_ended_ns = None;
            return vec![Action::Record(Fact::StepResumed)];
        }
        self.enter(time_ns, name).into_iter().chain(self.step(time_ns, None)).collect()
    }

    fn reset(&mut self, warmup_tokens: u64) -> Vec<Action> {
        if self.lone_step_tokens().is_none_or(|tokens| tokens > warmup_tokens) {
            return Vec::new();
        }
        self.since_load = SinceLoad::Nothing;
        self.phase = name::WARMUP.to_owned();
        vec![Action::Record(Fact::Rename { name: self.phase.clone() })]
    }

    /// Begins `idle`. No call marks the end of loading, or of work that a function only starts, and
    /// a server may then wait for hours.
    fn quiet(&mut self, since_ns: u64) -> Vec<Action> {
        if self.device_work.computes_in_process() {
            self.device_work.take_unawaited();
            return self.prolong_step(since_ns);
        }
        match PhaseRole::of(&self.phase) {
            PhaseRole::Loading => self.paused_phase = Some(self.phase.clone()),
            PhaseRole::Working if !self.span_has_steps => {}
            _ => return Vec::new(),
        }
        self.phase = name::IDLE.to_owned();
        vec![Action::EndSpan, Action::RecordAt(since_ns, self.phase_fact(name::IDLE, None))]
    }

    fn busy(&mut self, time_ns: u64, since_ns: u64) -> Vec<Action> {
        if self.device_work.computes_in_process() && Some(since_ns) <= self.step_ended_ns {
            return self.prolong_step(time_ns);
        }
        if let Some(paused) = self.paused_phase.take() {
            self.phase = paused;
            let resumed = self.phase_fact(&self.phase, None);
            return vec![Action::EndSpan, Action::RecordAt(since_ns, resumed)];
        }
        let is_unseen_work = (self.idle_since(time_ns))
            .is_some_and(|idle_ns| time_ns.saturating_sub(idle_ns.max(since_ns)) > UNSEEN_WORK_NS);
        if !is_unseen_work || std::mem::replace(&mut self.has_warned, true) {
            return Vec::new();
        }
        vec![Action::Record(Fact::Warning { message: UNSEEN_WORK.to_owned() })]
    }

    /// When the current pause began, if it is long enough to be idle. This applies only to a probed
    /// engine: a program that sends markers marks `idle` itself.
    fn idle_since(&self, time_ns: u64) -> Option<u64> {
        let is_long = |&since_ns: &u64| time_ns.saturating_sub(since_ns) > IDLE_AFTER_NS;
        self.step_ended_ns.filter(|since_ns| !self.hears_markers() && is_long(since_ns))
    }

    fn phase_fact(&self, name: &str, tokens: Option<u64>) -> Fact {
        Fact::Phase { name: name.to_owned(), source: self.best_source, tokens }
    }
}

fn unawaited(steps: u64) -> Option<Action> {
    (steps > 0).then_some(Action::Record(Fact::Unawaited { steps }))
}

#[cfg(test)]
mod tests;
