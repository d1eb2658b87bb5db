//! Names the passes that the scan found, as the facts of phases, steps and requests.

use std::ops::Range;

use faultscope_engines::name;
use faultscope_phases::{IDLE_AFTER_NS, PhaseRole, scan::Pass};
use faultscope_trace::{Fact, PhaseSource, RequestMark, RequestStage};

use super::Sweeps;
use crate::measure::{books::Books, layout::length, outline::Outline, timeline::Span};

/// A pass is over a prompt if it takes this many times as long as the usual one.
const LONG_TIMES_USUAL: u64 = 3;
/// With no pause before it, it must take this many times the CPU time, which no hiccup does.
const SUDDEN_TIMES_USUAL: u32 = 8;
/// A pause ends a request if it lasts this long, and as long as this many usual passes.
const MIN_PAUSE_NS: u64 = 250_000_000;
const PAUSE_PASSES: u64 = 4;
/// An engine warms up with no more passes than this.
const MAX_WARMUP_PASSES: usize = 2;
/// Parts of the names of the matrix that turns a state into a score for each word.
const VOCABULARIES: [&str; 5] = ["lm_head", "embed_tokens", "token_embd", "wte", "tok_embeddings"];
/// Looking tokens up in that matrix takes far less of the weights' time than this; scoring takes more.
const SCORING_SHARE: f64 = 0.02;

pub struct Plan {
    /// In order of time.
    pub facts: Vec<(u64, Fact)>,
    /// How many of the recorded spans come before these facts, and stay.
    pub kept_spans: usize,
    phase: Option<&'static str>,
}

impl Plan {
    pub fn of(outline: &Outline, books: &Books, sweeps: &Sweeps) -> Self {
        let passes = &sweeps.passes;
        let start_ns = passes.first().map_or(0, |first| first.time.start);
        let spans = &outline.timeline.spans;
        let is_before = |span: &&Span| {
            span.time.start < start_ns
                && matches!(PhaseRole::of(&span.name), PhaseRole::Loading | PhaseRole::Idle)
        };
        let kept_spans = spans.iter().take_while(is_before).count().max(1);
        let mut plan = Self { facts: Vec::new(), kept_spans, phase: None };
        let loaded_ns = sweeps.first_use_ns.filter(|&time_ns| time_ns < start_ns);
        if let Some(time_ns) = loaded_ns.filter(|_| kept_spans == 1 && !outline.header.began_late())
        {
            plan.enter(time_ns, name::LOAD);
        }

        let usual = Usual::of(passes);
        let has_prompt =
            passes.iter().take(MAX_WARMUP_PASSES + 1).any(|pass| usual.is_exceeded_by(pass));
        let is_text = scores_words(outline, books, sweeps.is_of_heap && has_prompt);
        let pause_ns = MIN_PAUSE_NS.max(PAUSE_PASSES * usual.duration_ns);
        let is_same_request = |one: &Pass, next: &Pass| {
            let is_prompt =
                usual.is_exceeded_by(next) && next.samples / SUDDEN_TIMES_USUAL >= usual.samples;
            next.time.start.saturating_sub(one.time.end) < pause_ns
                && !(is_text && is_prompt && !usual.is_exceeded_by(one))
        };
        let may_warm_up = is_text && !outline.header.began_late();
        let (warmup, passes) =
            passes.split_at(if may_warm_up { usual.warmup_passes(passes, pause_ns) } else { 0 });
        plan.steps(warmup, sweeps, |_| name::WARMUP);
        let requests = Vec::from_iter(passes.chunk_by(is_same_request));
        let marks_requests = (is_text || requests.len() > 1) && !outline.has_request_markers;
        for (number, passes) in (1..).zip(requests) {
            let prompt_passes =
                passes.iter().take_while(|pass| is_text && usual.is_exceeded_by(pass)).count();
            let phase_of = |turn: usize| match is_text {
                true if turn < prompt_passes => name::PREFILL,
                true => name::DECODE,
                false => name::COMPUTE,
            };
            plan.steps(passes, sweeps, phase_of);
            if marks_requests {
                plan.request(number, passes, prompt_passes);
            }
        }
        plan.fill_gap_until(books.end_ns, |_| true);
        plan.facts.sort_by_key(|&(time_ns, _)| time_ns);
        plan
    }

    fn steps(
        &mut self,
        passes: &[Pass],
        sweeps: &Sweeps,
        phase_of: impl Fn(usize) -> &'static str,
    ) {
        for (turn, pass) in passes.iter().enumerate() {
            self.fill_gap_until(pass.time.start, |gap| sweeps.is_quiet(gap));
            self.enter(pass.time.start, phase_of(turn));
            self.facts.extend([
                (pass.time.start, Fact::Step { tokens: None }),
                (pass.time.end, Fact::StepEnd),
            ]);
        }
    }

    /// Without a long pass, nothing shows when the first token came.
    fn request(&mut self, number: u64, passes: &[Pass], prompt_passes: usize) {
        let answered_ns = passes[..prompt_passes].last().map(|pass| pass.time.end);
        let stages = [
            (passes.first().map(|pass| pass.time.start), RequestStage::Began),
            (answered_ns, RequestStage::Answering),
            (passes.last().map(|pass| pass.time.end), RequestStage::Done),
        ];
        self.facts.extend(stages.into_iter().filter_map(|(time_ns, stage)| {
            Some((
                time_ns?,
                Fact::Request(RequestMark { id: number.to_string(), stage, tokens: None }),
            ))
        }));
    }

    /// A long time after the last step is `idle`, or else work of an unknown kind.
    fn fill_gap_until(&mut self, time_ns: u64, is_idle: impl Fn(&Range<u64>) -> bool) {
        let last_end = self.facts.iter().rfind(|(_, fact)| *fact == Fact::StepEnd);
        if let Some(gap) = last_end
            .map(|&(ended_ns, _)| ended_ns..time_ns)
            .filter(|gap| length(gap) > IDLE_AFTER_NS)
        {
            self.enter(gap.start, if is_idle(&gap) { name::IDLE } else { name::COMPUTE });
        }
    }

    fn enter(&mut self, time_ns: u64, phase: &'static str) {
        if self.phase.replace(phase) != Some(phase) {
            self.facts.push((
                time_ns,
                Fact::Phase { name: phase.to_owned(), source: PhaseSource::Scan, tokens: None },
            ));
        }
    }
}

/// The median pass.
struct Usual {
    duration_ns: u64,
    samples: u32,
}

impl Usual {
    fn of(passes: &[Pass]) -> Self {
        Self {
            duration_ns: median(passes.iter().map(|pass| length(&pass.time))),
            samples: median(passes.iter().map(|pass| pass.samples)),
        }
    }

    fn is_exceeded_by(&self, pass: &Pass) -> bool {
        length(&pass.time) / LONG_TIMES_USUAL >= self.duration_ns
    }

    /// A language model cannot answer before it has had a prompt. So its first passes only warm it
    /// up if a pause or a much longer pass follows.
    fn warmup_passes(&self, passes: &[Pass], pause_ns: u64) -> usize {
        let ends_warmup = |pair: &[Pass]| {
            let is_prompt =
                self.is_exceeded_by(&pair[1]) && length(&pair[1].time) / 2 > length(&pair[0].time);
            is_prompt || pair[1].time.start.saturating_sub(pair[0].time.end) >= pause_ns
        };
        passes.windows(2).take(MAX_WARMUP_PASSES).position(ends_warmup).map_or(0, |last| last + 1)
    }
}

/// Whether the passes are a language model's. `seems_to` is the evidence where the samples have no
/// tensors: a long pass, and then short ones.
fn scores_words(outline: &Outline, books: &Books, seems_to: bool) -> bool {
    let is_vocabulary =
        |name: &str| name == "output.weight" || VOCABULARIES.iter().any(|part| name.contains(part));
    let mut scoring_ns = 0;
    for (&model, file) in books.phases.iter().flat_map(|phase| &phase.files) {
        let regions = &outline.models[model].layout.regions;
        let tallies =
            file.regions.iter().filter(|&(&index, _)| is_vocabulary(&regions[index as usize].name));
        scoring_ns += tallies.map(|(_, tally)| tally.cpu.cpu_ns).sum::<u64>();
    }
    let weights_ns: u64 = books.phases.iter().map(|phase| phase.cpu.weights.cpu_ns).sum();
    match seems_to {
        true => outline.kinds().list.iter().any(|kind| is_vocabulary(&kind.name)),
        false => scoring_ns as f64 > SCORING_SHARE * weights_ns as f64,
    }
}

fn median<T: Ord + Copy + Default>(values: impl Iterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}
