//! One situation, and what its report must say.

use super::own_counts::Counter;
use crate::engines::Engine;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

/// What happens around the engine while it is traced.
#[derive(Clone, Copy)]
pub enum Driver {
    /// The command ends by itself.
    None,
    /// The same, while other processes spin on every CPU.
    Crowded,
    /// This many requests to llama-server, at once.
    LlamaRequests(usize),
    /// Three requests to llama-server in turn, with the model evicted before the second.
    LlamaEviction,
    /// Two requests to llama-server, each followed by a pause. Brief ones have four tokens each way.
    LlamaPauses { is_brief: bool },
    /// One request to ollama, with these extra options as members of a JSON object.
    OllamaRequest(&'static str),
}

/// A prompt of about 300 tokens. An engine's own time for a prompt includes a few milliseconds
/// outside any step, such as sampling, which would be over 5% of a short one.
pub fn long_prompt(opening: &str) -> String {
    opening.to_owned() + &" and the river ran on past the old mill".repeat(32)
}

#[derive(Clone)]
pub struct Row {
    /// Also names its stored trace.
    pub name: String,
    pub engine: &'static Engine,
    /// Whether `--newest` applies. If not, the row always runs the pinned release.
    pub follows_releases: bool,
    /// What the report must call the engine.
    pub engine_name: &'static str,
    /// For docs/engines.md.
    pub situation: &'static str,
    pub user: User,
    /// The options of `faultscope trace`.
    pub options: &'static str,
    pub command: String,
    pub driver: Driver,
    pub counter: Counter,
    pub phase_source: &'static str,
    /// The phases that the report must have, in order. `idle` may come anywhere.
    pub phases: &'static [&'static str],
    /// The phases whose working sets, mapped and copied, must add up to the weights, as the file's
    /// header gives them.
    pub use_all_weights: &'static [&'static str],
    /// The id of each finding that the report must have, and a text that its advice must contain.
    pub findings: &'static [(&'static str, &'static str)],
    pub forbidden_findings: &'static [&'static str],
    /// No advice may contain any of these.
    pub forbidden_advice: &'static [&'static str],
    /// Whether the report's memory must add up to the kernel's figure, and the engine must run in
    /// the RAM that `fit` gives.
    pub checks_memory: bool,
}

impl Row {
    pub fn variant(self, suffix: &str, situation: &'static str, command: String) -> Self {
        Self { command, ..self.renamed(suffix, situation) }
    }

    pub fn renamed(self, suffix: &str, situation: &'static str) -> Self {
        Self { name: format!("{}-{suffix}", self.name), situation, ..self }
    }

    /// This row, and the same without root.
    pub fn for_both_users(self) -> [Self; 2] {
        let name = format!("{}-user", self.name);
        let ordinary =
            Self { name, user: User::Ordinary, phase_source: "breakpoints", ..self.clone() };
        [self, ordinary]
    }

    /// This row, and the same with its advice taken, whose report must be `healthy`.
    pub fn with_advice_taken(self, situation: &'static str, take: fn(Self) -> Self) -> [Self; 2] {
        let advised = self.clone().renamed("advised", situation);
        let advised = Self { findings: &[("healthy", "")], forbidden_findings: &[], ..advised };
        [self, take(advised)]
    }

    pub fn with_arguments(self, more: &str) -> Self {
        Self { command: format!("{} {more}", self.command), ..self }
    }
}
