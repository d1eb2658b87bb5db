//! Reads recipes from TOML. Every error names its line.

use std::{ops::Range, str::FromStr};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Condition, Effect, Program, Recipe, Recipes, Step, Value};
use crate::{
    files::input::{settings, suggestion},
    phases::name,
};

const TABLES: [&str; 2] = ["recipe", "program"];
/// A recipe has exactly one of these.
const EFFECTS: [&str; 9] = [
    "enter",
    "step",
    "hides",
    "waits",
    "adds_token_to",
    "adds_embedding_to",
    "clears",
    "warmup_tokens",
    "copies_from",
];
const OTHER_RECIPE_KEYS: [&str; 18] = [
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
    "continues",
    "returns_early",
    "to",
    "bytes",
    "name",
];
const PROGRAM_KEYS: [&str; 4] = ["engine", "names", "plugins", "output"];
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// What is wrong, and where in the text.
struct Error(Range<usize>, String);
type Result<T> = std::result::Result<T, Error>;
type Entry<'a> = Spanned<DeValue<'a>>;

impl Recipes {
    pub fn mended(text: &str) -> settings::Mended {
        settings::mended(text, &[&EFFECTS[..], &OTHER_RECIPE_KEYS].concat())
    }

    /// `source` names a user's file, for the warning about a recipe that matches nothing.
    pub fn parse(text: &str, source: Option<&str>) -> std::result::Result<Self, String> {
        let text = Self::mended(text).text;
        let line_of = |at: usize| text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        let origin = |at| source.map(|source| format!("{source}, line {}", line_of(at)));
        let recipes = read(&text, origin)
            .map_err(|Error(span, message)| format!("line {}: {message}", line_of(span.start)))?;
        match recipes.functions.is_empty() && recipes.programs.is_empty() {
            true => Err("it has no recipe; begin each with a line `[[recipe]]`".to_owned()),
            false => Ok(recipes),
        }
    }
}

fn read(text: &str, origin: impl Fn(usize) -> Option<String>) -> Result<Recipes> {
    let document = DeTable::parse(text).map_err(|error| {
        Error(error.span().unwrap_or_default(), error.message().trim().to_owned())
    })?;
    let mut recipes = Recipes::default();
    for (key, value) in document.get_ref() {
        let kind = key.get_ref().to_lowercase();
        let tables = match value.get_ref() {
            DeValue::Array(tables) if TABLES.contains(&kind.as_str()) => &tables[..],
            DeValue::Table(_) if TABLES.contains(&kind.as_str()) => std::slice::from_ref(value),
            _ => {
                let hint = suggestion(&kind, TABLES);
                let message = format!("`{key}` must come under a line `[[recipe]]`{hint}");
                return Err(Error(key.span(), message));
            }
        };
        for table in tables {
            match kind.as_str() {
                "recipe" => recipes.functions.push(recipe(table, origin(table.span().start))?),
                _ => recipes.programs.push(program(table)?),
            }
        }
    }
    Ok(recipes)
}

fn recipe(table: &Entry, origin: Option<String>) -> Result<Recipe> {
    let mut keys = Keys::of(table, &[&EFFECTS[..], &OTHER_RECIPE_KEYS].concat())?;
    let recipe = Recipe {
        engine: Some(keys.required("engine", word)?),
        symbols: keys.required("symbols", |entry| list(entry, symbol))?,
        file: keys.take("file", parsed)?,
        beside: keys.take("beside", symbol)?,
        unless: keys.take("unless", symbol)?,
        when: keys.take("when", for_this_machine)?,
        within: keys.take("within", phase)?,
        after: keys.take("after", |entry| list(entry, phase))?.unwrap_or_default(),
        is_fallback: keys.take("fallback", flag)?.unwrap_or(false),
        effect: effect(&mut keys)?,
        origin,
    };
    let values = match &recipe.effect {
        Effect::AddToken { batch, sequence } => [Some(batch), sequence.as_ref()],
        Effect::AddEmbedding { batch } | Effect::ClearBatch { batch } => [Some(batch), None],
        Effect::Enter(_)
        | Effect::Step(_)
        | Effect::Hide
        | Effect::Wait
        | Effect::Reset { .. }
        | Effect::Copy { .. } => [None, None],
    };
    let reads_memory = values.into_iter().flatten().any(Value::reads_memory)
        || recipe.when.as_ref().is_some_and(Condition::reads_memory);
    if reads_memory && !recipe.holds() {
        let message = "a call that fills or clears a batch is not waited for, so its recipe can \
                       use only registers, not `[…]`";
        return Err(Error(table.span(), message.to_owned()));
    }
    keys.finish().map(|()| recipe)
}

fn effect(keys: &mut Keys) -> Result<Effect> {
    if let Some(phase) = keys.take("enter", phase)? {
        Ok(Effect::Enter(phase))
    } else if let Some(phase) = keys.take("step", phase)? {
        step(phase, keys).map(Effect::Step)
    } else if keys.take("hides", flag)? == Some(true) {
        Ok(Effect::Hide)
    } else if keys.take("waits", flag)? == Some(true) {
        Ok(Effect::Wait)
    } else if let Some(batch) = keys.take("adds_token_to", for_this_machine)? {
        Ok(Effect::AddToken { batch, sequence: keys.take("sequence", for_this_machine)? })
    } else if let Some(batch) = keys.take("adds_embedding_to", for_this_machine)? {
        Ok(Effect::AddEmbedding { batch })
    } else if let Some(batch) = keys.take("clears", for_this_machine)? {
        Ok(Effect::ClearBatch { batch })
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
    step.returns_early = keys.take("returns_early", flag)?.unwrap_or(false);
    step.continues = keys.take("continues", flag)?.unwrap_or(false);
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
    }
    Ok(step)
}

fn program(table: &Entry) -> Result<Program> {
    let mut keys = Keys::of(table, &PROGRAM_KEYS)?;
    Ok(Program {
        engine: keys.required("engine", word)?,
        names: keys.required("names", |entry| list(entry, parsed))?,
        plugins: keys.take("plugins", |entry| list(entry, parsed))?.unwrap_or_default(),
        output: keys.take("output", |entry| list(entry, parsed))?.unwrap_or_default(),
    })
}

/// The keys of one table that have not been used yet.
struct Keys<'a> {
    table: Range<usize>,
    unused: Vec<(String, &'a Entry<'a>)>,
}

impl<'a> Keys<'a> {
    fn of(entry: &'a Entry<'a>, known: &[&str]) -> Result<Self> {
        let DeValue::Table(table) = entry.get_ref() else {
            return Err(Error(entry.span(), "expected a table of keys".to_owned()));
        };
        let mut unused = Vec::new();
        for (key, value) in table {
            let name = key.get_ref().to_lowercase().replace('-', "_");
            if !known.contains(&name.as_str()) {
                let hint = suggestion(&name, known.iter().copied());
                return Err(Error(key.span(), format!("there is no key `{key}`{hint}")));
            }
            if unused.iter().any(|(earlier, _)| *earlier == name) {
                return Err(Error(key.span(), format!("`{name}` is given twice")));
            }
            unused.push((name, value));
        }
        Ok(Self { table: entry.span(), unused })
    }

    fn take<T>(&mut self, key: &str, read: impl Fn(&Entry) -> Result<T>) -> Result<Option<T>> {
        let Some(index) = self.unused.iter().position(|(name, _)| name == key) else {
            return Ok(None);
        };
        let value = read(self.unused.remove(index).1);
        value.map(Some).map_err(|Error(span, message)| Error(span, format!("`{key}`: {message}")))
    }

    fn required<T>(&mut self, key: &str, read: impl Fn(&Entry) -> Result<T>) -> Result<T> {
        self.take(key, read)?.ok_or(Error(self.table.clone(), format!("`{key}` is missing")))
    }

    fn finish(self) -> Result<()> {
        let Some((key, entry)) = self.unused.first() else { return Ok(()) };
        let message = format!("`{key}` has no meaning beside this recipe's other keys; remove one");
        Err(Error(entry.span(), message))
    }
}

/// One value for every architecture, or a table with one for each.
fn for_this_machine<T: FromStr<Err = String>>(entry: &Entry) -> Result<T> {
    if !entry.get_ref().is_table() {
        return parsed(entry);
    }
    let mut keys = Keys::of(entry, &ARCHITECTURES)?;
    // Both are read, so that a host finds the mistakes that only its device would meet.
    let (x86_64, aarch64) = (keys.required("x86_64", parsed)?, keys.required("aarch64", parsed)?);
    Ok(if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 })
}

/// A list, or its only item.
fn list<T>(entry: &Entry, read: impl Fn(&Entry) -> Result<T>) -> Result<Vec<T>> {
    match entry.get_ref() {
        DeValue::Array(items) if items.is_empty() => {
            Err(Error(entry.span(), "it is empty".to_owned()))
        }
        DeValue::Array(items) => items.iter().map(read).collect(),
        _ => Ok(vec![read(entry)?]),
    }
}

fn parsed<T: FromStr<Err: ToString>>(entry: &Entry) -> Result<T> {
    let text = match entry.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        _ => return Err(Error(entry.span(), "expected text in quotes".to_owned())),
    };
    text.parse().map_err(|error: T::Err| Error(entry.span(), error.to_string()))
}

fn flag(entry: &Entry) -> Result<bool> {
    entry.get_ref().as_bool().ok_or(Error(entry.span(), "expected true or false".to_owned()))
}

fn phase(entry: &Entry) -> Result<String> {
    name::checked(&parsed::<String>(entry)?).map_err(|rule| Error(entry.span(), rule))
}

fn word(entry: &Entry) -> Result<String> {
    let message = || Error(entry.span(), "expected a name of one word".to_owned());
    name::checked(&parsed::<String>(entry)?).map_err(|_| message())
}

fn symbol(entry: &Entry) -> Result<String> {
    let symbol = parsed::<String>(entry)?.trim().to_owned();
    let plain = symbol.strip_prefix('*').unwrap_or(&symbol);
    if plain.is_empty() || plain.ends_with([':', ')']) || plain.contains('*') {
        let message = "expected a function's name without parameters; only its start may be `*`";
        return Err(Error(entry.span(), message.to_owned()));
    }
    Ok(symbol)
}
