//! The built-in recipes on calls that a test makes up.

use faultscope_engines::recipe::{Call, Recipes};

use crate::{Cue, Function, Interpreter, most_useful_first};

const BATCH: u64 = 0xb000;
const RETURN: u64 = 0xc000;

/// An engine that has these functions, each at the address of its index.
struct Engine {
    recipes: Recipes,
    symbols: Vec<&'static str>,
    interpreter: Interpreter,
}

impl Engine {
    fn with(recipes: Recipes, symbols: &'static str) -> Self {
        let symbols = symbols.split_whitespace().collect();
        Self { recipes, symbols, interpreter: Interpreter::default() }
    }

    fn llama() -> Self {
        let symbols = "llama_process llama_decode llama_encode llama_batch_ext_add_token \
                       llama_batch_ext_add llama_batch_ext_add_embd llama_batch_ext_clear llama_memory_clear \
                       mtmd_batch_encode mtmd_encode_chunk mtmd_encode ggml_graph_compute";
        Self::with(Recipes::built_in(), symbols)
    }

    fn enter(
        &mut self,
        symbol: &str,
        stack_pointer: u64,
        [first, second, third]: [u64; 3],
    ) -> Vec<Cue> {
        let call = Call {
            tid: 1,
            function: self.symbols.iter().position(|own| *own == symbol).unwrap() as u64,
            stack_pointer,
            return_address: Some(RETURN),
            arguments: [first, second, third, 0, 0, 0],
            read: &|_, _| 0,
        };
        let recipes = self
            .recipes
            .functions
            .iter()
            .filter(|recipe| recipe.symbols.iter().any(|own| own == symbol));
        let mut cues = self.interpreter.called(recipes, &call).map_or(Vec::new(), |(_, cues)| cues);
        // The tests of requests cover these cues.
        cues.retain(|cue| !matches!(cue, Cue::Sequences { .. }));
        cues
    }

    fn call(&mut self, symbol: &str, arguments: [u64; 3]) -> Vec<Cue> {
        let cues = self.enter(symbol, 1000, arguments);
        self.interpreter.returned(1, RETURN, 1008);
        cues
    }

    fn process(&mut self, sequences: &[u64]) -> Vec<Cue> {
        for &sequence in sequences {
            self.call("llama_batch_ext_add_token", [BATCH, sequence, 0]);
        }
        // The upper half of a register that holds an int is arbitrary.
        self.call("llama_process", [0, 0xdead << 32 | 1, BATCH])
    }

    /// What an x86-64 CPU's four breakpoints would be on.
    fn watched(&self, lone_step_tokens: Option<u64>) -> Vec<&'static str> {
        let functions = self.recipes.functions.iter().flat_map(|recipe| {
            let found = recipe
                .symbols
                .iter()
                .filter_map(|symbol| self.symbols.iter().position(|own| own == symbol));
            found.map(move |address| Function { address: address as u64, recipe })
        });
        let ranked =
            most_useful_first(&Vec::from_iter(functions), &self.interpreter, lone_step_tokens);
        let mut watched =
            Vec::from_iter(ranked[..4].iter().map(|&address| self.symbols[address as usize]));
        watched.sort();
        watched
    }
}

fn step(phase: &str, tokens: impl Into<Option<u64>>) -> Vec<Cue> {
    vec![Cue::enter(phase), Cue::Step { tokens: tokens.into() }]
}

#[test]
fn a_sequence_with_one_token_in_a_batch_is_generating() {
    let mut engine = Engine::llama();
    assert_eq!(engine.process(&[0, 0, 0]), step("prefill", 3));
    assert_eq!(engine.process(&[0, 1, 2]), step("decode", 3));
    let mixed = [step("prefill", 2), vec![Cue::AlsoDecoded { tokens: 2 }]].concat();
    assert_eq!(engine.process(&[0, 1, 2, 2]), mixed);
    engine.call("llama_batch_ext_add_embd", [BATCH, 0, 0]);
    assert_eq!(engine.process(&[]), step("prefill", 1));
}

#[test]
fn a_batch_that_was_not_seen_being_filled_has_no_guessed_phase_or_count() {
    let mut engine = Engine::llama();
    engine.call("llama_batch_ext_add_token", [BATCH, 0, 0]);
    engine.call("llama_batch_ext_clear", [BATCH, 0, 0]);
    assert_eq!(engine.process(&[]), step("compute", None));
    engine.process(&[0, 0]);
    assert_eq!(engine.process(&[]), step("compute", None), "the last step's count");
}

#[test]
fn a_call_inside_a_step_is_part_of_it_until_the_stack_shows_otherwise() {
    let mut engine = Engine::llama();
    assert_eq!(engine.enter("mtmd_encode_chunk", 1000, [0; 3]), step("image-encode", None));
    assert_eq!(engine.enter("mtmd_encode", 900, [0; 3]), []);
    assert_eq!(engine.enter("mtmd_encode", 1000, [0; 3]), [], "a tail call");
    assert_eq!(engine.interpreter.returned(1, RETURN, 908), [], "a deeper frame");
    // As after an exception.
    assert_eq!(engine.enter("mtmd_encode_chunk", 1000, [0; 3]), step("image-encode", None));
    assert_eq!(engine.interpreter.returned(1, RETURN, 1008), [Cue::StepEnded]);
    assert!(!engine.interpreter.is_any_thread_in_step());
}

#[test]
fn a_recipe_can_ask_for_a_step_inside_another() {
    let text = "[[recipe]]\nengine='e'\nsymbols='answer'\nstep='request'\n\
                [[recipe]]\nengine='e'\nsymbols='token'\nstep='decode'\nwithin='request'";
    let mut engine = Engine::with(Recipes::parse(text, None).unwrap(), "answer token");
    assert_eq!(engine.call("token", [0; 3]), []);
    engine.enter("answer", 1000, [0; 3]);
    assert_eq!(engine.enter("token", 900, [0; 3]), step("decode", None));
    assert_eq!(
        engine.interpreter.returned(1, RETURN, 908),
        [Cue::StepEnded, Cue::enter("request")]
    );
}

#[test]
fn ggml_stands_in_only_until_the_engines_own_function_steps() {
    let mut engine = Engine::llama();
    assert_eq!(
        engine.call("ggml_graph_compute", [0; 3]),
        [Cue::Continue { name: "compute".into() }]
    );
    engine.process(&[0]);
    assert_eq!(engine.call("ggml_graph_compute", [0; 3]), []);
}

#[test]
fn four_breakpoints_follow_llama_cpp_through_a_run_with_a_picture() {
    let mut engine = Engine::llama();
    let (add, process) = ("llama_batch_ext_add_token", "llama_process");
    assert!([add, process, "llama_decode"].iter().all(|own| engine.watched(None).contains(own)));
    engine.process(&[0, 0]);
    assert!(engine.watched(Some(2)).contains(&"llama_memory_clear"));
    assert_eq!(engine.watched(None), [add, process, "mtmd_batch_encode", "mtmd_encode_chunk"]);
    engine.call("mtmd_encode_chunk", [0; 3]);
    assert_eq!(
        engine.watched(None),
        ["llama_batch_ext_add_embd", add, process, "mtmd_encode_chunk"]
    );
}

#[test]
fn a_call_that_hides_steps_lets_a_phase_begin() {
    let symbols = "executorch::extension::llm::create_text_llm_runner \
                   executorch::runtime::Program::load executorch::runtime::Method::execute";
    let mut engine = Engine::with(Recipes::built_in(), symbols);
    engine.enter("executorch::extension::llm::create_text_llm_runner", 2000, [0; 3]);
    assert_eq!(
        engine.enter("executorch::runtime::Program::load", 1000, [0; 3]),
        [Cue::enter("load")]
    );
    assert_eq!(engine.call("executorch::runtime::Method::execute", [0; 3]), []);
}
