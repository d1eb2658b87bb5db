//! Which of an engine's functions to watch, when a CPU has breakpoints for only a few.

use faultscope_engines::recipe::{Effect, Recipe};

use super::Interpreter;

/// A function of the target, with a recipe that matches it.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub address: u64,
    pub recipe: &'a Recipe,
}

/// How many `Reset` functions may be urgent. More would leave no breakpoint for the next step.
const URGENT_RESETS: usize = 2;

/// Ordered from the most useful to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usefulness {
    /// The next call may show when the last step's results came in, or that it was a warm-up.
    Urgent,
    /// The engine has used the function, this many other functions ago.
    Used(usize),
    /// The function may show something that no used function does.
    Promising,
    /// The function copies weights. Copies can be inferred without a probe, and phases cannot.
    Copying,
    Spare,
}

/// Ranks the addresses that are still worth a breakpoint. `functions` are in the recipes' order,
/// and `lone_step_tokens` comes from the `Tracker`.
pub fn most_useful_first(
    functions: &[Function],
    interpreter: &Interpreter,
    lone_step_tokens: Option<u64>,
) -> Vec<u64> {
    let mut ranked = Vec::new();
    for alternatives in functions.chunk_by(|one, next| std::ptr::eq(one.recipe, next.recipe)) {
        let current =
            alternatives.iter().filter(|function| !interpreter.has_retired(function.recipe));
        // Each recipe's first function goes before any recipe's second.
        for (place, function) in current.enumerate() {
            let rank = (usefulness(function, place, interpreter, lone_step_tokens), place);
            ranked.push((rank, function.address));
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    let mut addresses = Vec::new();
    for (_, address) in ranked {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// `place` is the function's index among those of its recipe.
fn usefulness(
    function: &Function,
    place: usize,
    interpreter: &Interpreter,
    lone_step_tokens: Option<u64>,
) -> Usefulness {
    let recipe = function.recipe;
    let is_expected =
        recipe.after.is_empty() || recipe.after.iter().any(|phase| interpreter.has_served(phase));
    match (&recipe.effect, interpreter.age_of(function.address)) {
        (&Effect::Reset { warmup_tokens }, _) => match lone_step_tokens {
            Some(tokens) if tokens <= warmup_tokens && place < URGENT_RESETS => Usefulness::Urgent,
            _ => Usefulness::Spare,
        },
        (Effect::Wait, _) => Usefulness::Urgent,
        // A step empties its batch, so this matters only for a batch that is never run.
        (Effect::ClearBatch { .. }, _) => Usefulness::Spare,
        (Effect::Prompt { .. }, _) | (Effect::Hide, Some(_)) => Usefulness::Spare,
        (Effect::Copy { .. }, _) => Usefulness::Copying,
        (_, Some(age)) => Usefulness::Used(age),
        (Effect::Step(step), None) if interpreter.has_served(&step.phase) => Usefulness::Spare,
        (_, None) if is_expected => Usefulness::Promising,
        (_, None) => Usefulness::Spare,
    }
}
