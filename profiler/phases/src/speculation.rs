//! Recognises speculative decoding: a small model drafts tokens, and the large one checks them.
//!
//! The small model has to keep up with the large one, so it repeats each of its prompts at once.

use faultscope_engines::name;

/// A warm-up has no more tokens than this, and is the same for any two models.
const WARMUP_TOKENS: u64 = 2;
/// A model that takes this many steps with no check is answering by itself.
const MAX_DRAFT_STEPS: u64 = 64;

#[derive(Clone, Copy)]
struct LastStep {
    context: u64,
    tokens: u64,
    is_generating: bool,
    in_a_row: u64,
}

#[derive(Default)]
pub struct Speculation {
    last: Option<LastStep>,
    draft_context: Option<u64>,
}

impl Speculation {
    pub fn is_under_way(&self) -> bool {
        self.draft_context.is_some()
    }

    /// The phase of this step, if it is a draft or its check.
    pub fn step(&mut self, context: u64, tokens: u64, is_generating: bool) -> Option<&'static str> {
        let in_a_row =
            self.last.filter(|last| last.context == context).map_or(1, |last| last.in_a_row + 1);
        let last = self.last.replace(LastStep { context, tokens, is_generating, in_a_row })?;
        let repeats_prompt = last.context != context
            && last.tokens > WARMUP_TOKENS
            && last.tokens.abs_diff(tokens) <= 1;
        let draft_context = *match repeats_prompt {
            true => self.draft_context.get_or_insert(context),
            false => self.draft_context.as_mut()?,
        };
        if context != draft_context {
            return (last.context == draft_context && last.is_generating && !is_generating)
                .then_some(name::VERIFY);
        } else if in_a_row > MAX_DRAFT_STEPS {
            self.draft_context = None;
        }
        self.draft_context.and(Some(name::DRAFT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phases(steps: &[(u64, u64)]) -> Vec<&'static str> {
        let mut speculation = Speculation::default();
        steps
            .iter()
            .map(|&(context, tokens)| speculation.step(context, tokens, tokens == 1).unwrap_or(""))
            .collect()
    }

    #[test]
    fn a_model_that_repeats_a_prompt_is_a_draft_and_the_batch_after_its_tokens_is_a_check() {
        let steps =
            [(1, 2), (2, 2), (1, 9), (2, 9), (2, 1), (2, 1), (1, 3), (2, 3), (1, 1), (1, 7)];
        assert_eq!(
            phases(&steps),
            ["", "", "", "draft", "draft", "draft", "verify", "draft", "", ""]
        );
    }

    #[test]
    fn two_models_with_prompts_of_their_own_are_no_such_pair() {
        assert_eq!(phases(&[(1, 9), (2, 40), (2, 1), (2, 1), (1, 3)]), [""; 5]);
    }
}
