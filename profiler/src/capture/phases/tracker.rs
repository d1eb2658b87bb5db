//! Decides, from the cues of every source, when spans and steps begin. It does no I/O.

use crate::trace::{Fact, PhaseSource};

const LOAD: &str = "load";
const WARMUP: &str = "warmup";
const IDLE: &str = "idle";
/// An engine that stays out of its step function for this long is waiting for a request.
const IDLE_AFTER_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Cue {
    /// A new span, even of the phase that is under way.
    Begin {
        name: String,
        tokens: Option<u64>,
    },
    /// A new span, unless that phase is under way.
    Enter {
        name: String,
    },
    Step {
        tokens: Option<u64>,
    },
    /// The function that began the last step has returned.
    Returned,
    /// The engine threw its state away. If all it has run since loading is one step of at most
    /// this many tokens, that was a warm-up.
    Reset {
        warmup_tokens: u64,
    },
}

#[derive(Debug, PartialEq)]
pub enum Order {
    /// Sample the working set of the span that is ending.
    Sample,
    /// Record this, dated after any sample.
    Now(Fact),
    At(u64, Fact),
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
    returned_ns: Option<u64>,
    since_load: SinceLoad,
    /// A GPU works on after the step function returns, so a pause then says nothing.
    pub infers_idle: bool,
}

impl Tracker {
    pub fn new() -> Self {
        Self {
            phase: "startup".to_owned(),
            best_source: PhaseSource::Output,
            returned_ns: None,
            since_load: SinceLoad::RealWork,
            infers_idle: true,
        }
    }

    pub fn phase(&self) -> &str {
        &self.phase
    }

    pub fn hears_markers(&self) -> bool {
        self.best_source == PhaseSource::Markers
    }

    pub fn cue(&mut self, time_ns: u64, source: PhaseSource, cue: Cue) -> Vec<Order> {
        if source > self.best_source {
            return Vec::new();
        }
        self.best_source = source;
        match cue {
            Cue::Enter { name } if name == self.phase && self.idle_since(time_ns).is_none() => {
                vec![]
            }
            Cue::Enter { name } => self.begin(time_ns, name, None),
            Cue::Begin { name, tokens } => self.begin(time_ns, name, tokens),
            Cue::Step { tokens } => {
                self.returned_ns = None;
                if let Some(tokens) = tokens {
                    self.since_load = match self.since_load {
                        SinceLoad::Nothing => SinceLoad::OneStep { tokens },
                        _ => SinceLoad::RealWork,
                    };
                }
                vec![Order::Now(Fact::Step { tokens })]
            }
            Cue::Returned => {
                self.returned_ns = Some(time_ns);
                vec![Order::At(time_ns, Fact::StepEnd)]
            }
            Cue::Reset { warmup_tokens } => match self.since_load {
                SinceLoad::OneStep { tokens } if tokens <= warmup_tokens => {
                    self.since_load = SinceLoad::Nothing;
                    self.phase = WARMUP.to_owned();
                    vec![Order::Now(Fact::Rename { name: WARMUP.to_owned() })]
                }
                _ => Vec::new(),
            },
        }
    }

    /// Ends the last span.
    pub fn finish(&mut self, time_ns: u64) -> Vec<Order> {
        let mut orders = vec![Order::At(time_ns, Fact::StepEnd), Order::Sample];
        if let Some(since_ns) = self.idle_since(time_ns) {
            let idle =
                Fact::Phase { name: IDLE.to_owned(), source: self.best_source, tokens: None };
            orders.push(Order::At(since_ns, idle));
        }
        self.returned_ns = None;
        orders
    }

    fn begin(&mut self, time_ns: u64, name: String, tokens: Option<u64>) -> Vec<Order> {
        let mut orders = self.finish(time_ns);
        if name == LOAD {
            self.since_load = SinceLoad::Nothing;
        }
        self.phase.clone_from(&name);
        orders.push(Order::Now(Fact::Phase { name, source: self.best_source, tokens }));
        orders
    }

    fn idle_since(&self, time_ns: u64) -> Option<u64> {
        self.returned_ns.filter(|&since_ns| self.infers_idle && time_ns > since_ns + IDLE_AFTER_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn work(name: &str, tokens: u64) -> Vec<Cue> {
        vec![Cue::Enter { name: name.into() }, Cue::Step { tokens: Some(tokens) }, Cue::Returned]
    }

    /// The spans' final names, for batches of cues that come `gap_ns` apart.
    fn spans(gap_ns: u64, batches: &[Vec<Cue>]) -> Vec<String> {
        let (mut tracker, mut names) = (Tracker::new(), Vec::new());
        for (number, batch) in (0..).zip(batches) {
            let cue = |cue: &Cue| tracker.cue(number * gap_ns, PhaseSource::Uprobes, cue.clone());
            for order in batch.iter().flat_map(cue) {
                match order {
                    Order::Now(Fact::Phase { name, .. })
                    | Order::At(_, Fact::Phase { name, .. }) => names.push(name),
                    Order::Now(Fact::Rename { name }) => *names.last_mut().unwrap() = name,
                    _ => {}
                }
            }
        }
        names
    }

    #[test]
    fn only_a_short_first_step_that_is_thrown_away_is_a_warm_up() {
        let load = vec![Cue::Enter { name: LOAD.into() }];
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
    fn markers_silence_the_other_sources() {
        let mut tracker = Tracker::new();
        tracker.cue(0, PhaseSource::Markers, Cue::Begin { name: "mine".into(), tokens: None });
        assert_eq!(tracker.cue(1, PhaseSource::Uprobes, Cue::Enter { name: LOAD.into() }), []);
        assert_eq!(tracker.phase(), "mine");
    }
}
