//! Turns the calls that one process makes into cues, as the recipes say.

use std::collections::{BTreeMap, HashMap, HashSet};

use faultscope_engines::{
    name,
    recipe::{Call, Effect, Recipe, Step, Value},
};

use super::{Cue, batch::Batch, speculation::Speculation};

/// A higher token count means that the engine's calling convention differs from the recipe's.
const MAX_TOKENS: u32 = 1 << 24;
/// Reading a token's sequence costs a memory read, and no multi-sequence batch is larger than this.
const MAX_SEQUENCED_TOKENS: u32 = 1 << 16;
/// No probe sees a batch being freed, so the table is cleared when it holds this many.
const MAX_BATCHES: usize = 256;

/// A call that has not returned yet.
#[derive(Clone, Copy)]
struct Frame {
    function: u64,
    stack_pointer: u64,
    return_address: u64,
}

struct OpenStep {
    /// `None` for a call that only hides those inside it.
    phase: Option<String>,
    returns_early: bool,
    frame: Frame,
}

impl Frame {
    /// `None` for a call whose return will not be seen.
    fn of(call: &Call) -> Option<Self> {
        let &Call { function, stack_pointer, return_address, .. } = call;
        Some(Self { function, stack_pointer, return_address: return_address? })
    }

    /// A tail call has its caller's stack pointer.
    fn encloses(&self, call: &Call) -> bool {
        call.stack_pointer < self.stack_pointer
            || (call.stack_pointer == self.stack_pointer && call.function != self.function)
    }

    fn is_left_at(&self, address: u64, stack_pointer: u64) -> bool {
        self.return_address == address && stack_pointer >= self.stack_pointer
    }
}

#[derive(Default)]
pub struct Interpreter {
    /// Each thread's open steps, the innermost last.
    open_steps: HashMap<u32, Vec<OpenStep>>,
    /// Each thread's outermost open call that waits for a device.
    open_waits: HashMap<u32, Frame>,
    /// Whether a step has returned early, and no wait has followed.
    awaits_results: bool,
    /// The batches being filled, by their address.
    batches: HashMap<u64, Batch>,
    /// The sequences whose next tokens are a prompt, each with whether it starts afresh.
    prompts: BTreeMap<u32, bool>,
    speculation: Speculation,
    /// The functions that a recipe has applied to, the latest last.
    used_functions: Vec<u64>,
    /// The phases of every step recipe, other than a fallback, that has matched a call.
    served_phases: HashSet<String>,
}

impl Interpreter {
    /// Handles a function's entry. `recipes` are that function's; the first that applies is used,
    /// and is returned with its cues.
    pub fn called<'a>(
        &mut self,
        mut recipes: impl Iterator<Item = &'a Recipe>,
        call: &Call,
    ) -> Option<(&'a Recipe, Vec<Cue>)> {
        self.forget_abandoned_steps(call);
        let recipe = recipes.find(|recipe| self.applies(recipe, call))?;
        self.used_functions.retain(|&function| function != call.function);
        self.used_functions.push(call.function);
        let cues = match &recipe.effect {
            Effect::Enter(phase) => {
                self.speculation = Speculation::default();
                vec![Cue::enter(phase)]
            }
            Effect::Step(step) => self.step(step, recipe.is_fallback, call),
            Effect::Hide => {
                self.open(None, false, call);
                Vec::new()
            }
            Effect::Wait => {
                self.open_waits.insert(call.tid, Frame::of(call)?);
                vec![Cue::WaitBegan]
            }
            Effect::AddToken { batch, sequence } => {
                let sequence = sequence.as_ref().and_then(|value| value.low_word(call, 0));
                self.batch_to_fill(batch.of(call, 0)?).add_tokens(sequence.unwrap_or(0), 1);
                Vec::new()
            }
            Effect::AddEmbedding { batch } => {
                self.batch_to_fill(batch.of(call, 0)?).add_embedding();
                Vec::new()
            }
            Effect::ClearBatch { batch } => {
                self.batches.remove(&batch.of(call, 0)?);
                Vec::new()
            }
            // Rejected drafts are dropped by the same call.
            Effect::Prompt { .. }
                if self.speculation.is_under_way() || self.prompts.len() >= MAX_BATCHES =>
            {
                Vec::new()
            }
            Effect::Prompt { sequence, position } => {
                let is_from_start = position.low_word(call, 0)? as i32 <= 0;
                *self.prompts.entry(sequence.low_word(call, 0)?).or_default() |= is_from_start;
                Vec::new()
            }
            &Effect::Reset { warmup_tokens } => vec![Cue::Reset { warmup_tokens }],
            Effect::Copy { .. } => Vec::new(),
        };
        Some((recipe, cues))
    }

    /// Handles a thread reaching `address`, the return address of some step or wait.
    pub fn returned(&mut self, tid: u32, address: u64, stack_pointer: u64) -> Vec<Cue> {
        if self.open_waits.get(&tid).is_some_and(|wait| wait.is_left_at(address, stack_pointer)) {
            self.open_waits.remove(&tid);
            self.awaits_results = false;
            return vec![Cue::WaitEnded];
        }
        let Some(steps) = self.open_steps.get_mut(&tid) else { return Vec::new() };
        let ended = steps.pop_if(|step| step.frame.is_left_at(address, stack_pointer));
        let Some(ended) = ended.filter(|ended| ended.phase.is_some()) else { return Vec::new() };
        self.open_waits.remove(&tid);
        self.awaits_results = ended.returns_early;
        let end = if ended.returns_early { Cue::StepQueued } else { Cue::StepEnded };
        let outer = steps.last().and_then(|outer| outer.phase.as_deref()).map(Cue::enter);
        [end].into_iter().chain(outer).collect()
    }

    /// The return addresses of the thread's open wait and of its innermost step, in that order.
    pub fn awaited_returns(&self, tid: u32) -> impl Iterator<Item = u64> {
        let step = self.open_steps.get(&tid).and_then(|steps| steps.last()).map(|step| &step.frame);
        self.open_waits.get(&tid).into_iter().chain(step).map(|frame| frame.return_address)
    }

    pub fn awaits_results(&self) -> bool {
        self.awaits_results
    }

    /// How many steps the thread is inside.
    pub fn depth(&self, tid: u32) -> usize {
        self.open_steps.get(&tid).map_or(0, Vec::len)
    }

    pub fn is_any_thread_in_step(&self) -> bool {
        self.open_steps.keys().any(|&tid| self.is_in_step(tid))
    }

    pub fn is_in_step(&self, tid: u32) -> bool {
        self.open_steps.get(&tid).into_iter().flatten().any(|step| step.phase.is_some())
    }

    /// Forgets the open calls of a thread that has exited, or whose returns cannot be seen.
    pub fn forget_thread(&mut self, tid: u32) {
        self.open_steps.remove(&tid);
        self.open_waits.remove(&tid);
    }

    /// How many other functions were used since this one; `None` if it never was.
    pub fn age_of(&self, function: u64) -> Option<usize> {
        self.used_functions.iter().rev().position(|&used| used == function)
    }

    pub fn has_served(&self, phase: &str) -> bool {
        self.served_phases.contains(phase)
    }

    /// Whether this is a fallback recipe, disabled because another recipe has matched a step.
    pub fn has_retired(&self, recipe: &Recipe) -> bool {
        recipe.is_fallback && !self.served_phases.is_empty()
    }

    /// An exception or a `longjmp` leaves a step without returning; the stack shows that.
    fn forget_abandoned_steps(&mut self, call: &Call) {
        if let Some(steps) = self.open_steps.get_mut(&call.tid) {
            steps.retain(|step| step.frame.encloses(call));
        }
        self.open_waits.retain(|&tid, wait| tid != call.tid || wait.encloses(call));
    }

    fn applies(&self, recipe: &Recipe, call: &Call) -> bool {
        let outer = self.open_steps.get(&call.tid).and_then(|steps| steps.last());
        let is_in_place = match &recipe.effect {
            Effect::Step(step) if !step.ends_on_return => true,
            // A call that hides steps still lets a phase begin.
            Effect::Enter(_) => {
                outer.and_then(|outer| outer.phase.as_ref()) == recipe.within.as_ref()
            }
            Effect::Step(_) | Effect::Hide | Effect::Reset { .. } => {
                outer.map(|outer| outer.phase.as_ref()) == recipe.within.as_ref().map(Some)
            }
            Effect::Wait => !self.open_waits.contains_key(&call.tid),
            Effect::AddToken { .. }
            | Effect::AddEmbedding { .. }
            | Effect::ClearBatch { .. }
            | Effect::Prompt { .. }
            | Effect::Copy { .. } => true,
        };
        is_in_place
            && !self.has_retired(recipe)
            && recipe.when.iter().all(|condition| condition.holds(call))
    }

    fn step(&mut self, step: &Step, is_fallback: bool, call: &Call) -> Vec<Cue> {
        let (phase, cues) = match step.continues {
            true => (step.phase.as_str(), vec![Cue::Continue { name: step.phase.clone() }]),
            false => self.batch_step(step, call),
        };
        if step.ends_on_return {
            self.open(Some(phase.to_owned()), step.returns_early, call);
        }
        if !is_fallback {
            let possible =
                [step.phase.as_str(), phase].into_iter().chain(step.batch_phase.as_deref());
            self.served_phases.extend(possible.map(str::to_owned));
        }
        cues
    }

    fn batch_step<'a>(&mut self, step: &'a Step, call: &Call) -> (&'a str, Vec<Cue>) {
        let Some(mut batch) = self.batch_of(step, call) else { return cues_of_step(step, None) };
        batch.claim_prompts(&mut self.prompts);
        let (context, tokens) =
            (step.context.as_ref().and_then(|value| value.of(call, 0)), batch.size());
        match context
            .and_then(|context| self.speculation.step(context, tokens, batch.generated() == tokens))
        {
            Some(phase) => (phase, vec![Cue::enter(phase), Cue::Step { tokens: Some(tokens) }]),
            None => cues_of_step(step, Some(batch)),
        }
    }

    fn open(&mut self, phase: Option<String>, returns_early: bool, call: &Call) {
        self.open_waits.remove(&call.tid);
        self.awaits_results = false;
        if let Some(frame) = Frame::of(call) {
            let open = OpenStep { phase, returns_early, frame };
            self.open_steps.entry(call.tid).or_default().push(open);
        }
    }

    /// `None` when the recipe does not count tokens, or they could not be read.
    fn batch_of(&mut self, step: &Step, call: &Call) -> Option<Batch> {
        if let Some(address) = &step.batch {
            // The batch may be filled next by a function that is not watched, or be freed and
            // another made in its place, so its count serves one step only.
            return self.batches.remove(&address.of(call, 0)?);
        }
        let tokens =
            step.tokens.as_ref()?.low_word(call, 0).filter(|&count| count <= MAX_TOKENS)?;
        let by_sequence = |sequence: &Value| {
            (0..tokens).try_fold(Batch::default(), |mut batch, index| {
                batch.add_tokens(sequence.low_word(call, index.into())?, 1);
                Some(batch)
            })
        };
        let sequence = step.sequence.as_ref().filter(|_| tokens <= MAX_SEQUENCED_TOKENS);
        sequence.and_then(by_sequence).or_else(|| {
            let mut one_sequence = Batch::default();
            one_sequence.add_tokens(0, tokens.into());
            Some(one_sequence)
        })
    }

    fn batch_to_fill(&mut self, address: u64) -> &mut Batch {
        if self.batches.len() >= MAX_BATCHES && !self.batches.contains_key(&address) {
            self.batches.clear();
        }
        self.batches.entry(address).or_default()
    }
}

/// Returns the step's phase and its cues. A batch with any prompt tokens belongs to the batch
/// phase, since the prompt is most of its cost.
fn cues_of_step(step: &Step, batch: Option<Batch>) -> (&str, Vec<Cue>) {
    let sequences =
        batch.as_ref().and_then(Batch::sequences).map(|tokens| Cue::Sequences { tokens });
    let prompts = batch.iter().flat_map(Batch::prompts);
    let prompts = Vec::from_iter(
        prompts.map(|(sequence, is_from_start)| Cue::Prompt { sequence, is_from_start }),
    );
    let (phase, tokens, also_decoded) = match (&step.batch_phase, batch) {
        (None, batch) => (step.phase.as_str(), batch.map(|batch| batch.size()), 0),
        // Without the count, either name would be a guess.
        (Some(_), None) => (name::COMPUTE, None, 0),
        (Some(_), Some(batch)) if batch.generated() == batch.size() => {
            (step.phase.as_str(), Some(batch.size()), 0)
        }
        (Some(batch_phase), Some(batch)) => {
            let decoded = if step.phase == name::DECODE { batch.generated() } else { 0 };
            (batch_phase.as_str(), Some(batch.size() - decoded), decoded)
        }
    };
    let mixed = (also_decoded > 0).then_some(Cue::AlsoDecoded { tokens: also_decoded });
    let before = [Cue::enter(phase)].into_iter().chain(sequences).chain(prompts);
    (phase, before.chain([Cue::Step { tokens }]).chain(mixed).collect())
}

#[cfg(test)]
mod tests;
