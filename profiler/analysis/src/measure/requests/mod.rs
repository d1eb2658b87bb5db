//! A server's requests, from the sequences in its batches or from its markers, in one pass.
//!
//! Loads and stalls are shared equally among the active requests, because a step reads the weights
//! once, however many tokens each request has in it.

mod result;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

pub use result::{Request, RequestFigure, wall_clock};

use faultscope_engines::{Engines, name};
use faultscope_phases::{IDLE_AFTER_NS, PhaseRole};
use faultscope_trace::{Fact, Header, PhaseSource, RequestMark, RequestStage};

use super::{gaps::Gaps, tally::Sums};

/// With this many requests open, their `done` markers are assumed lost, and all are ended.
const MAX_OPEN: usize = 1024;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Sequence(u32),
    Marked(String),
}

#[derive(Default)]
struct Tracked {
    id: String,
    time: Range<u64>,
    began_earlier: bool,
    prompt_tokens: Option<u64>,
    generated_tokens: Option<u64>,
    first_token_ns: Option<u64>,
    cost: Sums,
    overlaps: bool,
    is_active: bool,
    is_in_last_step: bool,
}

#[derive(Default)]
pub struct RequestLog {
    open: BTreeMap<Key, Tracked>,
    ended: VecDeque<Tracked>,
    max_kept: usize,
    /// The cost since the set of active requests last changed.
    unshared: Sums,
    begun: u64,
    /// The open phase, if probes found it. Markers say nothing of sequences.
    probed_phase: Option<String>,
    next_sequences: Option<Vec<(u32, u64)>>,
    is_text: bool,
    has_markers: bool,
    /// Whether the requests are the scan's, which sees no tokens.
    is_scanned: bool,
    /// Whether a request may be under way whose start was missed.
    may_have_missed: bool,
    engines: Engines,
}

impl RequestLog {
    /// Only the newest `max_kept` ended requests are kept.
    pub fn new(max_kept: usize, header: &Header) -> Self {
        let (may_have_missed, engines) = (header.began_late(), header.engines.clone());
        Self { max_kept, may_have_missed, engines, ..Self::default() }
    }

    pub fn charge(&mut self, cost: &Sums) {
        self.unshared.add(cost);
    }

    pub fn fact(&mut self, time_ns: u64, fact: &Fact) {
        match fact {
            Fact::Request(mark) => self.marked(time_ns, mark),
            Fact::Phase { source: PhaseSource::Scan, .. } => self.is_scanned |= !self.has_markers,
            _ if self.has_markers => {}
            Fact::Engine { name, .. } => {
                self.is_text |= self.engines.named(Some(name)).any(|own| own.generates_text)
            }
            Fact::Phase { name, source, .. } => {
                let is_probed = matches!(source, PhaseSource::Uprobes | PhaseSource::Breakpoints);
                self.probed_phase = is_probed.then(|| name.clone());
                self.is_text |= name == name::PREFILL;
                if PhaseRole::of(name) != PhaseRole::Working {
                    self.end_all();
                }
            }
            // The span turned out to be a warm-up, which is not a request.
            Fact::Rename { .. } => self.begun -= std::mem::take(&mut self.open).len() as u64,
            Fact::Sequences { tokens } => self.next_sequences = Some(tokens.clone()),
            &Fact::Step { tokens } => self.step(time_ns, tokens),
            Fact::StepEnd => self.end_step(time_ns),
            Fact::StepResumed => {
                self.open.values_mut().for_each(|open| open.is_active = open.is_in_last_step);
            }
            _ => {}
        }
    }

    /// All requests, including unfinished ones, in order of their starts.
    pub fn list(&mut self, realtime_ns: u64, gaps: &Gaps) -> Vec<Request> {
        self.share_cost();
        let all = self.ended.iter().chain(self.open.values());
        let mut requests =
            Vec::from_iter(all.map(|tracked| Request::of(tracked, realtime_ns, gaps)));
        requests.sort_by_key(|request| request.start_ns);
        requests
    }

    fn step(&mut self, time_ns: u64, tokens: Option<u64>) {
        self.end_step(time_ns);
        let sequences = self.next_sequences.take();
        let Some(phase) = self.probed_phase.clone().filter(|_| self.is_text) else { return };
        let has_text = phase == name::PREFILL || phase == name::DECODE;
        let batch = tokens
            .filter(|_| has_text)
            .map(|tokens| sequences.unwrap_or(vec![(0, tokens)]))
            .unwrap_or_default();
        // A sequence that is generating has a token in every batch, until it ends.
        let has_ended = |key: &Key, tracked: &mut Tracked| {
            let is_in_batch = batch
                .iter()
                .any(|&(sequence, tokens)| *key == Key::Sequence(sequence) && tokens == 1);
            tracked.generated_tokens.is_some() && !batch.is_empty() && !is_in_batch
        };
        let ended = Vec::from_iter(self.open.extract_if(.., has_ended));
        ended.into_iter().for_each(|(_, tracked)| self.keep(tracked));
        self.may_have_missed &= time_ns < IDLE_AFTER_NS;
        for &(sequence, tokens) in &batch {
            self.advance(time_ns, Key::Sequence(sequence), tokens);
        }
        // A step without sequences encodes an image or its embeddings, for an open prompt.
        if batch.is_empty()
            && let Some(tracked) =
                self.open.values_mut().find(|tracked| tracked.generated_tokens.is_none())
        {
            let embeddings = tokens.filter(|_| has_text).unwrap_or(0);
            tracked.prompt_tokens =
                tracked.prompt_tokens.map(|count| count.saturating_add(embeddings));
            tracked.is_active = true;
        }
        self.may_have_missed = false;
        self.open.values_mut().for_each(|open| open.is_in_last_step = open.is_active);
        self.mark_overlaps();
    }

    fn advance(&mut self, time_ns: u64, key: Key, tokens: u64) {
        let is_new = !self.open.contains_key(&key);
        if is_new {
            let (id, began_earlier) =
                ((self.begun + 1).to_string(), self.may_have_missed && tokens == 1);
            self.begin(
                key.clone(),
                Tracked { id, time: time_ns..time_ns, began_earlier, ..Tracked::default() },
            );
        }
        let Some(tracked) = self.open.get_mut(&key) else { return };
        tracked.is_active = true;
        // A request's first step is its prompt, even with one token because the rest was cached.
        if tokens > 1 || (is_new && !tracked.began_earlier) {
            tracked.prompt_tokens = Some(tracked.prompt_tokens.unwrap_or(0).saturating_add(tokens));
        } else {
            tracked.first_token_ns.get_or_insert(tracked.time.end);
            *tracked.generated_tokens.get_or_insert(u64::from(!tracked.began_earlier)) += 1;
        }
    }

    fn end_step(&mut self, time_ns: u64) {
        self.share_cost();
        for tracked in self.open.values_mut().filter(|tracked| tracked.is_active) {
            (tracked.time.end, tracked.is_active) = (time_ns.max(tracked.time.end), false);
        }
    }

    fn marked(&mut self, time_ns: u64, RequestMark { id, stage, tokens }: &RequestMark) {
        self.share_cost();
        if !std::mem::replace(&mut self.has_markers, true) {
            self.open.clear();
            self.ended.clear();
        }
        let key = Key::Marked(id.clone());
        if *stage == RequestStage::Began || !self.open.contains_key(&key) {
            let began_earlier = *stage != RequestStage::Began;
            let tracked = Tracked {
                id: id.clone(),
                time: time_ns..time_ns,
                began_earlier,
                prompt_tokens: *tokens,
                is_active: true,
                ..Tracked::default()
            };
            self.begin(key.clone(), tracked);
            self.mark_overlaps();
        }
        let Some(tracked) = self.open.get_mut(&key).filter(|_| *stage != RequestStage::Began)
        else {
            return;
        };
        tracked.time.end = time_ns.max(tracked.time.end);
        let generated =
            tokens.or((*stage == RequestStage::Answering && !self.is_scanned).then_some(1));
        tracked.generated_tokens =
            tracked.generated_tokens.into_iter().chain(generated).reduce(u64::saturating_add);
        match stage {
            RequestStage::Done => {
                self.open.remove(&key).into_iter().for_each(|tracked| self.keep(tracked))
            }
            _ => _ = tracked.first_token_ns.get_or_insert(tracked.time.end),
        }
    }

    fn begin(&mut self, key: Key, tracked: Tracked) {
        if self.open.len() >= MAX_OPEN {
            self.end_all();
        }
        self.begun += 1;
        self.open.insert(key, tracked).into_iter().for_each(|replaced| self.keep(replaced));
    }

    fn end_all(&mut self) {
        self.share_cost();
        std::mem::take(&mut self.open).into_values().for_each(|tracked| self.keep(tracked));
    }

    fn keep(&mut self, tracked: Tracked) {
        if self.ended.len() == self.max_kept {
            self.ended.pop_front();
        }
        self.ended.push_back(tracked);
    }

    fn mark_overlaps(&mut self) {
        let overlap = self.open.values().filter(|tracked| tracked.is_active).count() > 1;
        self.open.values_mut().for_each(|tracked| tracked.overlaps |= overlap && tracked.is_active);
    }

    fn share_cost(&mut self) {
        let mut rest = std::mem::take(&mut self.unshared);
        let count = self.open.values().filter(|tracked| tracked.is_active).count() as u64;
        let active = self.open.values_mut().filter(|tracked| tracked.is_active);
        for (tracked, sharers) in active.zip((1..=count).rev()) {
            tracked.cost.add(&rest.take_share(sharers));
        }
    }
}
