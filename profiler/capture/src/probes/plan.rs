//! Which of a process's functions to watch, given what it has done so far. It does no I/O.

use std::collections::BTreeMap;

use faultscope_engines::recipe::{Effect, Recipe};
use faultscope_phases::{Function, Interpreter, PhaseRole, most_useful_first};

use super::{
    Mechanism,
    catalog::{CodePlace, Purpose},
    trap::Trap,
};
use crate::{backend::ProbeKind, sections::SectionFunction};

/// A wait holds its thread, so that its return can be probed in time, for this many steps: a
/// warm-up, a prompt and the first tokens. By then the places that waits return to are known.
const STEPS_WITH_HELD_WAITS: u32 = 4;

/// The inputs to a plan, other than the process's own history.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub recipes: &'a [Recipe],
    pub mechanism: Option<Mechanism>,
    /// The mechanism, if it needs separate traps on each thread.
    pub per_thread: Option<Mechanism>,
    pub lone_step_tokens: Option<u64>,
    pub wants_routes: bool,
    /// Whether there is a GPU or another device to wait for.
    pub has_device: bool,
    /// Whether ptrace follows the threads, so that a trap of their own can hold them.
    pub is_following: bool,
}

impl Setting<'_> {
    pub fn slots(&self) -> Option<usize> {
        match self.mechanism? {
            Mechanism::Uprobes => None,
            Mechanism::Breakpoints { slots } => Some(slots),
        }
    }
}

#[derive(Default)]
pub struct TrapPlan {
    /// By purpose and address, so in the recipes' order.
    pub functions: BTreeMap<(Purpose, u64), CodePlace>,
    pub interpreter: Interpreter,
    steps_since_load: u32,
    /// Set from the opening of a model to the next step. Steps copy inputs with the same functions.
    expects_copies: bool,
}

impl TrapPlan {
    /// For a child that this process has just forked.
    pub fn for_child(&self) -> Self {
        Self { functions: self.functions.clone(), ..Self::default() }
    }

    pub fn note_model_opened(&mut self) {
        (self.expects_copies, self.steps_since_load) = (true, 0);
    }

    pub fn note_step(&mut self) {
        self.expects_copies = false;
        self.steps_since_load = self.steps_since_load.saturating_add(1);
    }

    pub fn has_function(&self, purpose: Purpose, address: u64) -> bool {
        self.functions.contains_key(&(purpose, address))
    }

    pub fn section_function(&self, address: u64) -> Option<SectionFunction> {
        self.section_functions().find(|&(_, own)| own == address).map(|(function, _)| function)
    }

    pub fn first_function(&self, purpose: Purpose) -> Option<u64> {
        self.functions
            .range((purpose, 0)..=(purpose, u64::MAX))
            .next()
            .map(|(&(_, address), _)| address)
    }

    /// The traps that hold the process before it unmaps a model, and before it exits.
    pub fn teardown_traps(&self) -> Vec<Trap> {
        let functions = self.functions.range((Purpose::Unmap, 0)..);
        let traps = functions.map(|(&(purpose, address), place)| Trap {
            address,
            place: Some(place.clone()),
            kind: match purpose {
                Purpose::Unmap => ProbeKind::HoldIfUnmappingModel,
                _ => ProbeKind::Hold,
            },
        });
        traps.collect()
    }

    /// Whether, with these traps, the opening of a model is the only sign that the engine is loading.
    pub fn loads_unseen(&self, watched: &[Trap], recipes: &[Recipe]) -> bool {
        let functions = self.recipe_functions(recipes);
        let mut loaders = functions.iter().filter(|function| is_loader(function.recipe)).peekable();
        let is_watched = |address| watched.iter().any(|trap| trap.address == address);
        let sees_loading =
            loaders.peek().is_some() && loaders.all(|loader| is_watched(loader.address));
        let is_known = functions.iter().any(|function| function.recipe.engine.is_some());
        !watched.is_empty()
            && is_known
            && !sees_loading
            && !self.interpreter.is_any_thread_in_step()
    }

    /// The traps that every thread should have, the most useful first.
    pub fn traps(&self, setting: Setting) -> Vec<Trap> {
        if setting.mechanism.is_none() {
            return Vec::new();
        }
        let mut functions = self.recipe_functions(setting.recipes);
        // Calls go unseen for a moment after an arm64 breakpoint, and a loader's first calls open
        // the model. That opening begins `load` instead.
        functions.retain(|function| setting.slots().is_none() || !is_loader(function.recipe));
        functions.retain(|function| self.expects_copies || !function.recipe.copies());
        let mut waits_left = self.max_watched_waits(setting);
        functions.retain(|function| {
            let is_surplus = function.recipe.waits() && waits_left == 0;
            waits_left = waits_left.saturating_sub(function.recipe.waits().into());
            !is_surplus
        });
        let holds_waits =
            setting.per_thread.is_some() || self.steps_since_load <= STEPS_WITH_HELD_WAITS;
        let holds = |recipe: &Recipe| recipe.holds() && (holds_waits || !recipe.waits());
        let mut ranked = most_useful_first(&functions, &self.interpreter, setting.lone_step_tokens);
        ranked.splice(0..0, self.first_function(Purpose::Route).filter(|_| setting.wants_routes));
        let slots = setting.slots().unwrap_or(usize::MAX);
        let upload =
            functions.iter().find(|function| setting.has_device && function.recipe.copies());
        // Uploads get priority, since unlike a copy in the heap they cannot be inferred.
        if let Some(upload) = upload.filter(|_| ranked.len() > slots) {
            ranked.retain(|&address| address != upload.address);
            ranked.insert(slots - 1, upload.address);
        }
        ranked.truncate(slots);
        let sections = Vec::from_iter(self.section_functions());
        for pair in sections.chunk_by(|one, next| one.0.pair == next.0.pair) {
            // A section's begin function is useless without its end function.
            if ranked.len() + pair.len() <= slots {
                ranked.extend(pair.iter().map(|&(_, address)| address));
            }
        }
        let trap = |address: u64| {
            let holds = self.has_function(Purpose::Route, address)
                || self.section_function(address).is_some()
                || functions.iter().any(|own| own.address == address && holds(own.recipe));
            let place = self.functions.iter().find(|((_, own), _)| *own == address);
            let kind = if holds { ProbeKind::Hold } else { ProbeKind::Pass };
            Trap { address, place: place.map(|(_, place)| place.clone()), kind }
        };
        ranked.into_iter().map(trap).collect()
    }

    /// An engine waits dozens of times a step, mostly for nothing. Where each hit holds the thread,
    /// only the outermost function is watched, and a breakpoint only until the results are in.
    fn max_watched_waits(&self, setting: Setting) -> usize {
        match setting.per_thread {
            _ if !setting.has_device => 0,
            None => usize::MAX,
            Some(Mechanism::Uprobes) => 1,
            // A wait follows its step at once, so only a thread that is held gets the slot in time.
            Some(Mechanism::Breakpoints { .. }) => {
                (setting.is_following && self.interpreter.awaits_results()).into()
            }
        }
    }

    fn section_functions(&self) -> impl Iterator<Item = (SectionFunction, u64)> {
        let first = Purpose::Section(SectionFunction { pair: 0, ends: false });
        self.functions.range((first, 0)..).map_while(|(&(purpose, address), _)| match purpose {
            Purpose::Section(function) => Some((function, address)),
            _ => None,
        })
    }

    pub fn recipe_functions<'a>(&self, recipes: &'a [Recipe]) -> Vec<Function<'a>> {
        let functions = self.functions.keys().filter_map(|&(purpose, address)| match purpose {
            Purpose::Recipe { recipe, .. } => Some(Function { address, recipe: &recipes[recipe] }),
            Purpose::Section(_) | Purpose::Route | Purpose::Unmap | Purpose::Exit => None,
        });
        functions.collect()
    }
}

fn is_loader(recipe: &Recipe) -> bool {
    matches!(&recipe.effect, Effect::Enter(phase) if PhaseRole::of(phase) == PhaseRole::Loading)
}

#[cfg(test)]
mod tests {
    use faultscope_engines::recipe::Recipes;

    use super::*;

    /// Recipe N has its function at address N.
    const RECIPES: &str = "recipe = [
        { engine = 'e', symbols = 'load', enter = 'load' },
        { engine = 'e', symbols = 'step', step = 'decode' },
        { engine = 'e', symbols = 'wait', waits = true },
        { engine = 'e', symbols = 'copy', copies_from = 'arg0', to = 'arg1', bytes = 'arg2' },
    ]";

    fn watched(mechanism: Mechanism, has_device: bool, steps: u32) -> Vec<(u64, ProbeKind)> {
        let recipes = &Recipes::parse(RECIPES, None).unwrap().functions;
        let place = CodePlace { file: tempfile::tempfile().unwrap().into(), offset: 0 };
        let key = |recipe| (Purpose::Recipe { recipe, symbol: 0 }, recipe as u64);
        let functions = (0..recipes.len()).map(|recipe| (key(recipe), place.clone())).collect();
        let mut plan = TrapPlan { functions, ..TrapPlan::default() };
        plan.note_model_opened();
        (0..steps).for_each(|_| plan.note_step());
        let setting = Setting {
            recipes,
            mechanism: Some(mechanism),
            per_thread: Some(mechanism).filter(|&own| own != Mechanism::Uprobes),
            lone_step_tokens: None,
            wants_routes: false,
            has_device,
            is_following: true,
        };
        let mut traps = plan.traps(setting);
        traps.sort_by_key(|trap| trap.address);
        traps.iter().map(|trap| (trap.address, trap.kind)).collect()
    }

    #[test]
    fn copies_are_watched_while_loading_and_waits_only_with_a_device() {
        use {Mechanism::*, ProbeKind::*};
        assert_eq!(watched(Uprobes, false, 0), [(0, Hold), (1, Hold), (3, Hold)]);
        assert_eq!(watched(Uprobes, true, 1), [(0, Hold), (1, Hold), (2, Hold)]);
        assert_eq!(watched(Uprobes, true, STEPS_WITH_HELD_WAITS + 1)[2], (2, Pass));
        assert_eq!(watched(Breakpoints { slots: 4 }, true, 0), [(1, Hold), (3, Hold)]);
    }
}
