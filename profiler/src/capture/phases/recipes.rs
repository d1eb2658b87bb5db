//! What a call of a known function says about the phase. The table is `recipes.toml`.

use std::path::PathBuf;

use serde::Deserialize;

use super::tracker::Cue;
use crate::{capture::backend::Registers, options::Probe, sys::proc};

/// A count above this means that the engine's calling convention is not the recipe's.
const MAX_TOKENS: u64 = 1 << 24;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub symbols: Vec<String>,
    enter: Option<String>,
    step: Option<String>,
    batch_step: Option<String>,
    tokens: Option<Operand>,
    embeddings: Option<Operand>,
    warmup_tokens: Option<u64>,
    /// The text of the `--probe` that it came from.
    #[serde(skip)]
    pub option: Option<String>,
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Operand {
    x86_64: Location,
    aarch64: Location,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Location {
    base: Base,
    offset: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Base {
    Arg0,
    Arg1,
    Arg2,
    Arg3,
    Arg4,
    Arg5,
    Sp,
}

pub fn built_in() -> Vec<Recipe> {
    #[derive(Deserialize)]
    struct Table {
        recipe: Vec<Recipe>,
    }
    toml::from_str::<Table>(include_str!("recipes.toml")).expect("the table is valid").recipe
}

impl From<Probe> for Recipe {
    fn from(Probe { phase, symbol, file, text }: Probe) -> Self {
        let (symbols, option) = (vec![symbol], Some(text));
        Self { symbols, step: Some(phase), option, file, ..Self::default() }
    }
}

impl Recipe {
    /// Whether the step's work is done when the function returns. A user's probe may sit on a
    /// function that only announces the work.
    pub fn step_ends_on_return(&self) -> bool {
        self.step.is_some() && self.option.is_none()
    }

    /// Thread `tid` is held at the function's first instruction.
    pub fn cues(&self, tid: u32, registers: &Registers) -> Vec<Cue> {
        let tokens =
            self.tokens.and_then(|operand| operand.read(tid, registers)).map(u32::from_ne_bytes);
        let tokens = tokens.map(u64::from).filter(|&tokens| tokens <= MAX_TOKENS);
        let embeddings = self
            .embeddings
            .and_then(|operand| operand.read(tid, registers))
            .map(u64::from_ne_bytes);
        let is_batch = tokens > Some(1) || embeddings > Some(0);
        let phase = self
            .batch_step
            .as_ref()
            .filter(|_| is_batch)
            .or(self.step.as_ref())
            .or(self.enter.as_ref());
        let cues = [
            phase.map(|name| Cue::Enter { name: name.clone() }),
            self.step.as_ref().map(|_| Cue::Step { tokens }),
            self.warmup_tokens.map(|warmup_tokens| Cue::Reset { warmup_tokens }),
        ];
        cues.into_iter().flatten().collect()
    }
}

impl Operand {
    fn read<const N: usize>(&self, tid: u32, registers: &Registers) -> Option<[u8; N]> {
        let Location { base, offset } =
            if cfg!(target_arch = "x86_64") { self.x86_64 } else { self.aarch64 };
        let base = match base {
            Base::Sp => registers.stack_pointer,
            argument => registers.arguments[argument as usize],
        };
        proc::read_memory(tid, base.wrapping_add(offset))
    }
}
