//! Recipes: data that says what a call of an engine's function means.

mod expression;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, str::FromStr};

pub use expression::{Call, Condition, Value};
use regex_lite::Regex;

use crate::{BUILT_IN, Engines, name};

#[derive(Clone, Debug, Default)]
pub struct Recipes {
    /// Where two apply to one call, the earlier is used.
    pub functions: Vec<Recipe>,
    pub programs: Vec<Program>,
    pub engines: Engines,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    /// `None` for a `--probe`.
    pub engine: Option<String>,
    /// The function names to match, the likeliest first. A leading `*` matches any text.
    pub symbols: Vec<String>,
    /// Limits the recipe to the executable or library with this path or name.
    pub file: Option<PathBuf>,
    /// Limits the recipe to code that also defines this function.
    pub beside: Option<String>,
    /// Limits the recipe to code that does not define this function.
    pub unless: Option<String>,
    /// All of these must hold.
    pub when: Vec<Condition>,
    /// The call must be inside a step of this phase. With `None`, it must be inside no step.
    pub within: Option<String>,
    /// A hint for breakpoints: the function is unlikely to run before a step of one such phase.
    pub after: Vec<String>,
    /// Whether the recipe applies only until another recipe has matched a step.
    pub is_fallback: bool,
    pub effect: Effect,
    /// The user's file and line, or `--probe` option, for messages. `None` for a built-in recipe.
    pub origin: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// Begins this phase, unless it is already the current one.
    Enter(String),
    Step(Step),
    /// Steps that are called inside this function are ignored.
    Hide,
    /// Waits for a device to finish the work that it was given.
    Wait,
    AddToken {
        batch: Value,
        sequence: Option<Value>,
    },
    AddEmbedding {
        batch: Value,
    },
    ClearBatch {
        batch: Value,
    },
    /// Keeps this many of a sequence's tokens, and makes its next ones a prompt.
    Prompt {
        sequence: Value,
        position: Value,
    },
    Reset {
        warmup_tokens: u64,
    },
    /// Copies memory, which may hold weights.
    Copy {
        from: Value,
        to: Value,
        bytes: Value,
        /// The address of the tensor's name. Without text there, the layout is not the recipe's.
        name: Option<Value>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub phase: String,
    /// Replaces `phase` if the batch holds any prompt tokens.
    pub batch_phase: Option<String>,
    pub tokens: Option<Value>,
    /// The sequence of token `i`.
    pub sequence: Option<Value>,
    /// The address of a batch that other recipes saw being filled.
    pub batch: Option<Value>,
    /// What tells one model's steps from another's in the same process.
    pub context: Option<Value>,
    /// Whether a call right after another phase's step extends that step.
    pub continues: bool,
    /// False for a `--probe`, which may sit on a function that only announces the work.
    pub ends_on_return: bool,
    /// Whether the function returns while a device is still doing the step's work.
    pub returns_early: bool,
}

/// What is known of an engine's program by its file name alone.
#[derive(Clone, Debug)]
pub struct Program {
    pub engine: String,
    pub names: Vec<String>,
    /// Folders, relative to the program's, whose libraries it loads while it runs.
    pub plugins: Vec<PathBuf>,
    /// Rules for finding phases in its output, used when its functions cannot be probed.
    pub output: Vec<OutputRule>,
}

/// A phase that begins when the command prints a match.
#[derive(Clone, Debug)]
pub struct OutputRule {
    pub phase: String,
    pub pattern: Regex,
}

impl Recipes {
    pub fn built_in() -> Self {
        // `Engines` holds only the user's, and searches the built-in ones itself.
        Self { engines: Engines::default(), ..BUILT_IN.clone() }
    }

    /// Appends recipes, which have lower precedence than those already here.
    pub fn extend(&mut self, more: Self) {
        self.functions.extend(more.functions);
        self.programs.extend(more.programs);
        self.engines.0.extend(more.engines.0);
    }

    pub fn program(&self, file_name: &str) -> Option<&Program> {
        self.programs.iter().find(|program| program.names.iter().any(|name| name == file_name))
    }
}

impl Recipe {
    /// Parses one `--probe` value: `PHASE=SYMBOL[@FILE]`.
    pub fn from_probe(text: &str) -> Result<Self, String> {
        let (phase, target) = split_phase(text, "PHASE=SYMBOL or PHASE=SYMBOL@FILE")?;
        let (symbol, file) = target
            .split_once('@')
            .map_or((target, None), |(symbol, file)| (symbol, Some(file.into())));
        if symbol.is_empty() {
            return Err("the symbol is missing".to_owned());
        }
        Ok(Self {
            engine: None,
            symbols: vec![symbol.to_owned()],
            file,
            beside: None,
            unless: None,
            when: Vec::new(),
            within: None,
            after: Vec::new(),
            is_fallback: false,
            effect: Effect::Step(Step { phase, ..Step::default() }),
            origin: Some(format!("--probe {text}")),
        })
    }

    pub fn steps(&self) -> bool {
        matches!(self.effect, Effect::Step(_))
    }

    pub fn copies(&self) -> bool {
        matches!(self.effect, Effect::Copy { .. })
    }

    pub fn waits(&self) -> bool {
        matches!(self.effect, Effect::Wait)
    }

    /// Whether the thread must be stopped at the call. Calls that fill or clear a batch need only
    /// the registers, and filling happens once per token.
    pub fn holds(&self) -> bool {
        !matches!(
            self.effect,
            Effect::AddToken { .. }
                | Effect::AddEmbedding { .. }
                | Effect::ClearBatch { .. }
                | Effect::Prompt { .. }
        )
    }
}

impl FromStr for OutputRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (phase, pattern) = split_phase(text, "PHASE=REGEX")?;
        Ok(Self { phase, pattern: Regex::new(pattern).map_err(|error| error.to_string())? })
    }
}

/// Splits `PHASE=REST`.
fn split_phase<'a>(text: &'a str, form: &str) -> Result<(String, &'a str), String> {
    let parts = text.split_once('=').filter(|(_, rest)| !rest.is_empty());
    let (phase, rest) = parts.ok_or_else(|| format!("expected {form}"))?;
    Ok((name::checked(phase.trim())?, rest))
}
