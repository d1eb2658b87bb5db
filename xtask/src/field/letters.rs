//! The mixture of experts that `letters_mixture.py` generates. It answers each letter with the next,
//! and its routing is a function of the letters, so the expected routes can be computed here.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::row::Row;

pub const MODEL: &str = "letters-mixture.gguf";
/// Long enough that stopping an emulated engine at the start of prefill is a small part of it.
const PROMPT: &str = "ABCABCABCABCABCABCABCABCABCABCABCABCABCABCABC";
const ANSWER: &str = "DEFGHIJKLMNOPQRSTUVWXYZ";
const LAYERS: usize = 4;
const EXPERTS: usize = 32;

/// llama.cpp's arguments for the run whose answer and routes are checked.
pub fn arguments() -> String {
    format!("-m {MODEL} -p {PROMPT} -n {}", ANSWER.len())
}

pub fn is_model_of(row: &Row) -> bool {
    row.command.contains(MODEL)
}

pub fn check_answer(stdout: &str) -> Result<()> {
    ensure!(stdout.trim() == format!("{PROMPT}{ANSWER}"), "the engine answered {stdout:?}");
    Ok(())
}

/// What is wrong with the report's routes.
pub fn problems(row: &Row, report: &Value) -> Vec<String> {
    if !is_model_of(row) {
        return Vec::new();
    }
    // The pager never stops the engine, so it may miss a route. It must not invent one.
    let may_miss = !report["pinning"].is_null();
    let wrong_layers = (0..LAYERS).filter_map(|layer| {
        let (reported, wanted) = (&report["routing"][layer]["uses"], uses(layer));
        let is_right = Vec::<u64>::deserialize(reported).is_ok_and(|seen| {
            let is_part = seen.len() == EXPERTS
                && seen.iter().any(|&count| count > 0)
                && seen.iter().zip(&wanted).all(|(seen, wanted)| seen <= wanted);
            seen == wanted || (may_miss && is_part)
        });
        (!is_right).then(|| format!("layer {layer} uses {reported}, not {wanted:?}"))
    });
    wrong_layers.collect()
}

/// How often decode chooses each of a layer's experts. The answer's last letter is never decoded.
fn uses(layer: usize) -> Vec<u64> {
    let mut uses = vec![0; EXPERTS];
    for letter in ANSWER.bytes().rev().skip(1).map(usize::from) {
        uses[(letter + 3 * layer) % EXPERTS] += 1;
        uses[(letter + 3 * layer + 7) % EXPERTS] += 1;
    }
    uses
}
