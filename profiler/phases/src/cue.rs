//! The input that every source of phases gives the tracker.

use faultscope_trace::RequestMark;

/// One thing that the target was seen to do. A cue is a hint; the tracker decides what follows.
#[derive(Clone, Debug, PartialEq)]
pub enum Cue {
    /// Begins a span, even if this phase is already the current one.
    Begin {
        name: String,
        tokens: Option<u64>,
    },
    /// Begins a span, unless this phase is already the current one.
    Enter {
        name: String,
    },
    /// The id and token count of each sequence in the next step's batch.
    Sequences {
        tokens: Vec<(u32, u64)>,
    },
    /// This sequence's tokens in the next step are of a prompt.
    Prompt {
        sequence: u32,
        is_from_start: bool,
    },
    Request(RequestMark),
    Step {
        tokens: Option<u64>,
    },
    /// The step that just began also generates this many tokens for other sequences.
    AlsoDecoded {
        tokens: u64,
    },
    /// Resumes the step that just ended, if there is one; otherwise begins a step of this phase.
    Continue {
        name: String,
    },
    /// The last step is over.
    StepEnded,
    /// The step's function has returned, but a device may still be doing its work.
    StepQueued,
    /// The engine waits for a device to finish what it was given.
    WaitBegan,
    WaitEnded,
    /// The engine cleared its KV cache. If all it has run since loading is one step of at most this
    /// many tokens, that was a warm-up.
    Reset {
        warmup_tokens: u64,
    },
    /// The target has neither computed nor read since this time.
    Quiet {
        since_ns: u64,
    },
    /// The target has computed or read without a pause since this time.
    Busy {
        since_ns: u64,
    },
}

impl Cue {
    pub fn enter(name: &str) -> Self {
        Self::Enter { name: name.to_owned() }
    }

    /// The phase that the cue names, if it names one.
    pub fn phase(&self) -> Option<&str> {
        match self {
            Self::Begin { name, .. } | Self::Enter { name } | Self::Continue { name } => Some(name),
            _ => None,
        }
    }
}
