//! Decides, from the cues of every source, when spans and steps begin.

use super::{Cue, PhaseRole, name};
use crate::trace::{Fact, PhaseSource};

/// An engine that stays out of its step function for this long is waiting for a request.
pub const IDLE_AFTER_NS: u64 = 1_000_000_000;
/// Computing for this long between steps is more than sampling a token or answering a request.
const UNSEEN_WORK_NS: u64 = 3_000_000_000;
const UNSEEN_WORK: &str = "the target was busy outside the engine's known functions, and that \
                           time is reported as idle; if it was inference, add a --recipe for it";

/// What the tracker wants done about a cue, in order.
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
    /// Once a more exact source has spoken, the others are ignored.
    best_source: PhaseSource,
    /// When the last step ended, unless another has begun.
    step_ended_ns: Option<u64>,
    since_load: SinceLoad,
    /// The loading phase that gave way to `idle` because the target fell quiet.
    paused_phase: Option<String>,
    has_gpu: bool,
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
            has_gpu: false,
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

    /// A GPU works on after the step function returns, so with one a return or a pause says nothing.
    pub fn set_gpu(&mut self, may_compute: bool) {
        self.has_gpu = may_compute;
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
            Cue::Begin { name, tokens } => self.begin(time_ns, name, tokens),
            Cue::Enter { name } => self.enter(time_ns, name),
            Cue::Step { tokens } => self.step(tokens),
            Cue::AlsoDecoded { tokens } => vec![Action::Record(Fact::AlsoDecoded { tokens })],
            Cue::Continue { name } => self.continue_step(time_ns, name),
            Cue::StepEnded if self.has_gpu => Vec::new(),
            Cue::StepEnded => {
                self.step_ended_ns = Some(time_ns);
                vec![Action::RecordAt(time_ns, Fact::StepEnd)]
            }
            Cue::Reset { warmup_tokens } => self.reset(warmup_tokens),
            Cue::Quiet { since_ns } => self.pause_loading(since_ns),
            Cue::Busy { since_ns } => self.busy(time_ns, since_ns),
        }
    }

    /// Ends the last span.
    pub fn finish(&mut self, time_ns: u64) -> Vec<Action> {
        let mut actions = vec![Action::RecordAt(time_ns, Fact::StepEnd), Action::EndSpan];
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
        (self.phase, self.paused_phase) = (name, None);
        actions
    }

    fn step(&mut self, tokens: Option<u64>) -> Vec<Action> {
        self.step_ended_ns = None;
        if let Some(tokens) = tokens {
            self.since_load = match self.since_load {
                SinceLoad::Nothing => SinceLoad::OneStep { tokens },
                SinceLoad::OneStep { .. } | SinceLoad::RealWork => SinceLoad::RealWork,
            };
        }
        vec![Action::Record(Fact::Step { tokens })]
    }

    fn continue_step(&mut self, time_ns: u64, name: String) -> Vec<Action> {
        let follows_step = self.phase != name
            && PhaseRole::of(&self.phase) == PhaseRole::Working
            && self.idle_since(time_ns).is_none();
        if follows_step {
            self.step_ended_ns = None;
            return vec![Action::Record(Fact::StepResumed)];
        }
        self.enter(time_ns, name).into_iter().chain(self.step(None)).collect()
    }

    fn reset(&mut self, warmup_tokens: u64) -> Vec<Action> {
        if self.lone_step_tokens().is_none_or(|tokens| tokens > warmup_tokens) {
            return Vec::new();
        }
        self.since_load = SinceLoad::Nothing;
        self.phase = name::WARMUP.to_owned();
        vec![Action::Record(Fact::Rename { name: self.phase.clone() })]
    }

    /// No call marks the end of loading, and a server may then wait for hours.
    fn pause_loading(&mut self, since_ns: u64) -> Vec<Action> {
        if PhaseRole::of(&self.phase) != PhaseRole::Loading {
            return Vec::new();
        }
        self.paused_phase = Some(std::mem::replace(&mut self.phase, name::IDLE.to_owned()));
        vec![Action::EndSpan, Action::RecordAt(since_ns, self.phase_fact(name::IDLE, None))]
    }

    fn busy(&mut self, time_ns: u64, since_ns: u64) -> Vec<Action> {
        if let Some(paused) = self.paused_phase.take() {
            self.phase = paused;
            return vec![
                Action::EndSpan,
                Action::RecordAt(since_ns, self.phase_fact(&self.phase, None)),
            ];
        }
        let is_unseen_work = (self.idle_since(time_ns))
            .is_some_and(|idle_ns| time_ns.saturating_sub(idle_ns.max(since_ns)) > UNSEEN_WORK_NS);
        if !is_unseen_work || std::mem::replace(&mut self.has_warned, true) {
            return Vec::new();
        }
        vec![Action::Record(Fact::Warning { message: UNSEEN_WORK.to_owned() })]
    }

    /// Only a probed engine's pauses are taken for idleness: a program that marks its phases says
    /// `idle` itself.
    fn idle_since(&self, time_ns: u64) -> Option<u64> {
        let is_long = |&since_ns: &u64| time_ns.saturating_sub(since_ns) > IDLE_AFTER_NS;
        self.step_ended_ns.filter(|since_ns| !self.hears_markers() && is_long(since_ns))
    }

    fn phase_fact(&self, name: &str, tokens: Option<u64>) -> Fact {
        Fact::Phase { name: name.to_owned(), source: self.best_source, tokens }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn work(name: &str, tokens: u64) -> Vec<Cue> {
        vec![Cue::enter(name), Cue::Step { tokens: Some(tokens) }, Cue::StepEnded]
    }

    /// What is recorded for batches of cues that come `gap_ns` apart.
    fn facts(mut tracker: Tracker, gap_ns: u64, batches: &[Vec<Cue>]) -> Vec<Fact> {
        let cues = (0..).zip(batches).flat_map(|(n, batch)| batch.iter().map(move |cue| (n, cue)));
        let actions =
            cues.flat_map(|(n, cue)| tracker.cue(n * gap_ns, PhaseSource::Uprobes, cue.clone()));
        let facts = actions.filter_map(|action| match action {
            Action::Record(fact) | Action::RecordAt(_, fact) => Some(fact),
            Action::EndSpan => None,
        });
        facts.collect()
    }

    /// The spans' final names.
    fn spans(gap_ns: u64, batches: &[Vec<Cue>]) -> Vec<String> {
        let mut names = Vec::new();
        for fact in facts(Tracker::default(), gap_ns, batches) {
            match fact {
                Fact::Phase { name, .. } => names.push(name),
                Fact::Rename { name } => *names.last_mut().unwrap() = name,
                _ => {}
            }
        }
        names
    }

    #[test]
    fn only_a_short_first_step_that_is_thrown_away_is_a_warm_up() {
        let load = vec![Cue::enter("load")];
        let reset = vec![Cue::Reset { warmup_tokens: 2 }];
        let (two, one) = (work("prefill", 2), work("decode", 1));
        let usual = [&load, &load, &two, &reset, &reset, &two, &one, &one, &reset].map(Vec::clone);
        assert_eq!(spans(1, &usual), ["load", "warmup", "prefill", "decode"]);
        let without_bos = [&load, &one, &reset, &two].map(Vec::clone);
        assert_eq!(spans(1, &without_bos), ["load", "warmup", "prefill"]);
        assert_eq!(spans(1, &[load, work("prefill", 9), reset.clone()]), ["load", "prefill"]);
        assert_eq!(spans(1, &[two, reset]), ["prefill"], "an attached server is past its warm-up");
    }

    #[test]
    fn a_long_pause_between_steps_is_idle() {
        let steps = [work("decode", 1), work("decode", 1)];
        assert_eq!(spans(SECOND / 2, &steps), ["decode"]);
        assert_eq!(spans(2 * SECOND, &steps), ["decode", "idle", "decode"]);
    }

    #[test]
    fn with_a_gpu_a_step_lasts_until_the_next() {
        let mut tracker = Tracker::default();
        tracker.set_gpu(true);
        let recorded = facts(tracker, 2 * SECOND, &[work("decode", 1), work("decode", 1)]);
        let step = Fact::Step { tokens: Some(1) };
        assert_eq!(recorded[2..], [step.clone(), step]);
    }

    #[test]
    fn a_server_that_waits_after_loading_is_idle() {
        let load = vec![Cue::enter("load")];
        let (quiet, busy) = (vec![Cue::Quiet { since_ns: 0 }], vec![Cue::Busy { since_ns: 0 }]);
        let waits = [&load, &busy, &quiet, &quiet, &work("prefill", 5), &quiet].map(Vec::clone);
        assert_eq!(spans(1, &waits), ["load", "idle", "prefill"]);
        assert_eq!(spans(1, &[load, quiet, busy]), ["load", "idle", "load"]);
    }

    #[test]
    fn long_work_between_steps_is_warned_of_once() {
        let warnings = |since_ns| {
            let busy = vec![Cue::Busy { since_ns }];
            let cues = [work("decode", 1), busy.clone(), busy];
            let recorded = facts(Tracker::default(), 4 * SECOND, &cues);
            recorded.iter().filter(|fact| matches!(fact, Fact::Warning { .. })).count()
        };
        assert_eq!([warnings(0), warnings(7 * SECOND)], [1, 0]);
    }

    #[test]
    fn a_call_continues_the_step_before_unless_the_engine_had_gone_idle() {
        let more = vec![Cue::Continue { name: "compute".into() }, Cue::StepEnded];
        let cues = [vec![Cue::enter("load")], more.clone(), work("decode", 1), more];
        assert_eq!(spans(1, &cues), ["load", "compute", "decode"]);
        assert!(facts(Tracker::default(), 1, &cues).contains(&Fact::StepResumed));
        assert_eq!(spans(2 * SECOND, &cues[2..]), ["decode", "idle", "compute"]);
    }

    #[test]
    fn markers_silence_the_other_sources() {
        let mut tracker = Tracker::default();
        tracker.cue(0, PhaseSource::Markers, Cue::Begin { name: "mine".into(), tokens: None });
        assert_eq!(tracker.cue(1, PhaseSource::Uprobes, Cue::enter("load")), []);
        assert_eq!(tracker.phase(), "mine");
    }
}
