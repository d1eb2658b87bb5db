//! A `[[recipe]]` table.

use super::{
    engine_name,
    keys::{Entry, Error, Keys, Result, for_this_machine, list, parsed, phase, symbol},
};
use crate::{
    Engine,
    recipe::{Condition, Effect, Recipe, Step, Value},
};

/// A recipe has exactly one of these.
const EFFECTS: [&str; 10] = [
    "enter",
    "step",
    "hides",
    "waits",
    "adds_token_to",
    "adds_embedding_to",
    "clears",
    "prompts",
    "warmup_tokens",
    "copies_from",
];
const OTHER_KEYS: [&str; 20] = [
    "engine",
    "symbols",
    "file",
    "beside",
    "unless",
    "when",
    "within",
    "after",
    "fallback",
    "batch_step",
    "tokens",
    "sequence",
    "batch",
    "context",
    "position",
    "continues",
    "returns_early",
    "to",
    "bytes",
    "name",
];

pub fn key_names() -> Vec<&'static str> {
    [&EFFECTS[..], &OTHER_KEYS].concat()
}

pub fn read(table: &Entry, engine: Option<&Engine>, origin: Option<String>) -> Result<Recipe> {
    let mut keys = Keys::of(table, &key_names())?;
    let recipe = Recipe {
        engine: Some(engine_name(&mut keys, engine)?),
        symbols: keys.required("symbols", |entry| list(entry, symbol))?,
        file: keys.take("file", parsed)?,
        beside: keys.take("beside", symbol)?,
        unless: keys.take("unless", symbol)?,
        when: keys.list("when", for_this_machine)?,
        within: keys.take("within", phase)?,
        after: keys.list("after", phase)?,
        is_fallback: keys.flag("fallback")?,
        effect: effect(&mut keys)?,
        origin,
    };
    let values = match &recipe.effect {
        Effect::AddToken { batch, sequence } => [Some(batch), sequence.as_ref()],
        Effect::AddEmbedding { batch } | Effect::ClearBatch { batch } => [Some(batch), None],
        Effect::Prompt { sequence, position } => [Some(sequence), Some(position)],
        _ => [None, None],
    };
    let reads_memory = values.into_iter().flatten().any(Value::reads_memory)
        || recipe.when.iter().any(Condition::reads_memory);
    if reads_memory && !recipe.holds() {
        let message = "a call that fills or clears a batch does not stop its thread, so its recipe \
                       can use only registers, not `[…]`";
        return Err(Error(table.span(), message.to_owned()));
    }
    keys.finish().map(|()| recipe)
}

fn effect(keys: &mut Keys) -> Result<Effect> {
    if let Some(phase) = keys.take("enter", phase)? {
        Ok(Effect::Enter(phase))
    } else if let Some(phase) = keys.take("step", phase)? {
        step(phase, keys).map(Effect::Step)
    } else if keys.flag("hides")? {
        Ok(Effect::Hide)
    } else if keys.flag("waits")? {
        Ok(Effect::Wait)
    } else if let Some(batch) = keys.take("adds_token_to", for_this_machine)? {
        Ok(Effect::AddToken { batch, sequence: keys.take("sequence", for_this_machine)? })
    } else if let Some(batch) = keys.take("adds_embedding_to", for_this_machine)? {
        Ok(Effect::AddEmbedding { batch })
    } else if let Some(batch) = keys.take("clears", for_this_machine)? {
        Ok(Effect::ClearBatch { batch })
    } else if let Some(sequence) = keys.take("prompts", for_this_machine)? {
        Ok(Effect::Prompt { sequence, position: keys.required("position", for_this_machine)? })
    } else if let Some(warmup_tokens) = keys.take("warmup_tokens", parsed)? {
        Ok(Effect::Reset { warmup_tokens })
    } else if let Some(from) = keys.take("copies_from", for_this_machine)? {
        Ok(Effect::Copy {
            from,
            to: keys.required("to", for_this_machine)?,
            bytes: keys.required("bytes", for_this_machine)?,
            name: keys.take("name", for_this_machine)?,
        })
    } else {
        let message = format!("this recipe does nothing; give it one of {}", EFFECTS.join(", "));
        Err(Error(keys.table.clone(), message))
    }
}

fn step(name: String, keys: &mut Keys) -> Result<Step> {
    let mut step = Step { phase: name, ends_on_return: true, ..Step::default() };
    step.returns_early = keys.flag("returns_early")?;
    step.continues = keys.flag("continues")?;
    if step.continues {
        return Ok(step);
    }
    step.batch = keys.take("batch", for_this_machine)?;
    if step.batch.is_none() {
        step.tokens = keys.take("tokens", for_this_machine)?;
    }
    if step.tokens.is_some() {
        step.sequence = keys.take("sequence", for_this_machine)?;
    }
    if step.batch.is_some() || step.tokens.is_some() {
        step.batch_phase = keys.take("batch_step", phase)?;
        step.context = keys.take("context", for_this_machine)?;
    }
    Ok(step)
}
