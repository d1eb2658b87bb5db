//! A fitted sweet-spot model, for a terminal.

use faultscope_analysis::sweetspot::{SweetSpot, TERMS, Target, distinct};
use faultscope_text::{terminal::printable, units::significant};

use super::grid::{NOT_MEASURED, align, figure};

/// From the lowest cost to the highest.
const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];
const MAX_LENGTHS: usize = 10;

pub fn headline(fit: &SweetSpot) -> String {
    let held_out =
        fit.held_out_mape_percent.map_or("unknown".to_owned(), |percent| format!("{percent:.2}%"));
    format!(
        "{} an output token, fitted to {} points. Mean error: {:.2}% on them, {held_out} on points held out.",
        if fit.target == Target::Energy { "Joules" } else { "Seconds" },
        fit.samples.len(),
        fit.mape_percent,
    )
}

pub fn table(fit: &SweetSpot) -> String {
    let terms = TERMS.iter().enumerate().map(|(term, name)| {
        let error = fit
            .theta_standard_errors
            .map_or(NOT_MEASURED.to_owned(), |errors| format!("{:.1e}", errors[term]));
        vec![format!("θ{term}"), name.to_string(), format!("{:.6e}", fit.theta[term]), error]
    });
    let best = fit.best.iter().map(|best| {
        let note = best.unmeasured.0.get("output_length").map(String::as_str);
        let note = note
            .or(best.extrapolated.then_some("outside the lengths measured"))
            .unwrap_or_default();
        let length =
            best.output_length.map_or(NOT_MEASURED.to_owned(), |length| format!("{length:.2}"));
        vec![best.input_length.to_string(), length, figure(best.cost_per_token), note.to_owned()]
    });
    let cost = format!("{} a token", fit.target.unit());
    let parts = [
        headline(fit),
        align(vec!["", "term", "coefficient", "± error"], terms, 2..4),
        align(vec!["input", "best output", &cost, ""], best, 0..3),
        heat_map(fit, &cost),
    ];
    let warnings = fit.warnings.iter().map(|warning| format!("warning: {}", printable(warning)));
    Vec::from_iter(parts.into_iter().chain(warnings)).join("\n\n") + "\n"
}

fn heat_map(fit: &SweetSpot, title: &str) -> String {
    let few = |all: Vec<f64>| {
        Vec::from_iter(all.iter().copied().step_by(all.len().div_ceil(MAX_LENGTHS)))
    };
    let (inputs, outputs) = (
        few(distinct(&fit.samples, |sample| sample.input)),
        few(distinct(&fit.samples, |sample| sample.output)),
    );
    let costs = fit.samples.iter().map(|sample| sample.cost.ln());
    let (low, high) =
        costs.fold((f64::MAX, f64::MIN), |(low, high), cost| (low.min(cost), high.max(cost)));
    let cell = |cost: f64| {
        let shade = ((cost.ln() - low) / (high - low) * SHADES.len() as f64) as usize;
        format!("{} {}", significant(cost), SHADES[shade.min(SHADES.len() - 1)])
    };
    let rows = inputs.iter().map(|&input| {
        [input.to_string()]
            .into_iter()
            .chain(outputs.iter().map(|&output| cell(fit.cost(input, output))))
            .collect()
    });
    let headings = Vec::from_iter(
        ["input \\ output".to_owned()]
            .into_iter()
            .chain(outputs.iter().map(|output| format!("{output}  "))),
    );
    format!(
        "{title}, by the model:\n{}",
        align(headings.iter().map(String::as_str).collect(), rows, 0..headings.len())
    )
}
