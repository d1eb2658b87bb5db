//! Decides which engine a trace is of.

use faultscope_engines::recipe::Recipe;
use faultscope_trace::Fact;

/// Kinds of evidence for an engine, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// Users know an engine by its program, whatever library it computes with.
    ProgramName,
    OwnStep,
    OwnFunction,
    FallbackFunction,
}

#[derive(Default)]
pub struct EngineGuess {
    best: Option<(Evidence, String)>,
    is_probed: bool,
    has_own_step_functions: bool,
    has_own_step: bool,
    has_fallback_step: bool,
    recorded: Option<Fact>,
    /// The process that took the last step, and whether it has ended since.
    last_stepper: Option<(u32, bool)>,
}

impl EngineGuess {
    pub fn program_ran(&mut self, engine: &str) {
        self.offer(Evidence::ProgramName, engine);
    }

    pub fn function_found(&mut self, recipe: &Recipe) {
        let Some(engine) = recipe.engine.as_ref().filter(|_| !recipe.copies() && !recipe.waits())
        else {
            return;
        };
        self.has_own_step_functions |= !recipe.is_fallback && recipe.steps();
        let evidence =
            if recipe.is_fallback { Evidence::FallbackFunction } else { Evidence::OwnFunction };
        self.offer(evidence, engine);
    }

    pub fn function_probed(&mut self) {
        self.is_probed = true;
    }

    pub fn function_called(&mut self, recipe: &Recipe) {
        if !recipe.steps() {
            return;
        }
        self.has_fallback_step |= recipe.is_fallback;
        self.has_own_step |= !recipe.is_fallback;
        if let Some(engine) = recipe.engine.as_ref().filter(|_| !recipe.is_fallback) {
            self.offer(Evidence::OwnStep, engine);
        }
    }

    /// The process takes a step. Returns whether the one that took the last step has ended.
    pub fn takes_over(&mut self, pid: u32) -> bool {
        matches!(self.last_stepper.replace((pid, false)), Some((_, true)))
    }

    pub fn process_ended(&mut self, pid: u32) {
        self.last_stepper.iter_mut().for_each(|(stepper, has_ended)| *has_ended |= *stepper == pid);
    }

    pub fn awaits_first_step(&self) -> bool {
        self.best.is_some() && self.last_stepper.is_none()
    }

    pub fn name(&self) -> Option<&str> {
        self.best.as_ref().map(|(_, name)| name.as_str())
    }

    pub fn is_probed(&self) -> bool {
        self.is_probed && self.best.is_some()
    }

    /// The fact to record, if the last one is out of date.
    pub fn take_unrecorded(&mut self) -> Option<Fact> {
        let (_, name) = self.best.as_ref()?;
        let fact = Fact::Engine { name: name.clone(), is_probed: self.is_probed };
        (self.recorded.replace(fact.clone()).as_ref() != Some(&fact)).then_some(fact)
    }

    /// Warns if the engine has step recipes of its own, but only the fallback recipe's fired.
    pub fn fallback_warning(&self) -> Option<String> {
        let (_, name) = self.best.as_ref()?;
        (self.has_own_step_functions && self.has_fallback_step && !self.has_own_step).then(|| {
            format!(
                "{name} never called a known step function, so each graph that it ran is a step; \
                 `faultscope doctor PROGRAM` shows which functions are known"
            )
        })
    }

    fn offer(&mut self, evidence: Evidence, engine: &str) {
        if self.best.as_ref().is_none_or(|(best, _)| evidence < *best) {
            self.best = Some((evidence, engine.to_owned()));
        }
    }
}
