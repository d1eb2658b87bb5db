//! The figures of one run.

use std::{collections::BTreeMap, ops::Range};

use faultscope_analysis::{Metric, Phase, Report, energy::LEAST_INTERVALS};
use faultscope_engines::name::{DECODE, LOAD, PREFILL};
use faultscope_text::input::number::{Decimal, with_point};
use regex_lite::Regex;

use super::plan::Point;

pub const FIGURES: [&str; 19] = [
    "input_tokens",
    "output_tokens",
    "load_seconds",
    "time_to_first_token_seconds",
    "decode_seconds",
    "latency_seconds",
    "output_tokens_per_second",
    "total_tokens_per_second",
    "decode_tokens_per_second",
    "peak_memory_bytes",
    "anonymous_bytes",
    "loaded_bytes",
    "reloaded_bytes",
    "major_faults",
    "stall_seconds",
    "energy_joules",
    "mean_watts",
    "peak_watts",
    "joules_per_output_token",
];
/// A run that decodes less than this share of the `output` axis has stopped early.
const MIN_DECODED_SHARE: f64 = 0.9;

/// A number, or why there is none.
pub type Figure = Result<f64, String>;

/// A `--capture` named like a built-in figure replaces it, also in the figures derived from it.
pub fn of(
    report: &Report,
    printed: &str,
    point: &Point,
    patterns: &[(&str, Regex)],
) -> BTreeMap<String, Figure> {
    let mut figures = BTreeMap::from_iter(
        patterns.iter().map(|(name, pattern)| (name.to_string(), captured(pattern, printed))),
    );
    let mut set =
        |name: &str, figure: Figure| figures.entry(name.to_owned()).or_insert(figure).clone();
    let total = |metric: Metric| metric.of(&report.total.row).map_err(str::to_owned);
    let seconds = |time: Range<u64>| time.end.saturating_sub(time.start) as f64 / 1e9;
    let phase = |name| report.phase(name).ok_or(format!("the run has no {name} phase"));
    let axis = |name| point.value(name).and_then(|value| value.parse::<f64>().ok());
    let tokens = |length, name| match axis(length) {
        Some(length) => Ok(length * axis("batch").unwrap_or(1.0)),
        None => Ok(phase(name)?.row.tokens.ok_or("the phase source gave no token count")? as f64),
    };
    let input = set("input_tokens", tokens("input", PREFILL));
    let decoded =
        phase(DECODE).ok().and_then(|decode| decode.row.tokens).map(|tokens| tokens as f64);
    // Prefill gives the first token, and several sequences may share one prompt.
    let is_single = axis("batch").is_none_or(|batch| batch == 1.0);
    let ended_in_prefill = phase(DECODE).is_err()
        && report
            .working_phases()
            .next_back()
            .is_some_and(|last| last.name == PREFILL && last.row.tokens.is_some());
    let output = match (tokens("output", DECODE), decoded.or(ended_in_prefill.then_some(0.0))) {
        (Ok(asked), Some(done)) if is_single && done + 1.0 < asked * MIN_DECODED_SHARE => {
            Err(format!(
                "the engine decoded {done} of the {asked} tokens asked for; make it ignore the end of the text"
            ))
        }
        (output, _) => output,
    };
    let output = set("output_tokens", output);

    let work =
        report.working_phases().map(busy).reduce(hull).unwrap_or(0..report.total.row.duration_ns);
    let decode = phase(DECODE).map(busy);
    let first_token = match (&decode, phase(PREFILL)) {
        (Ok(decode), _) if decode.start > work.start => Ok(seconds(work.start..decode.start)),
        (_, prefill) => prefill.map(|prefill| seconds(work.start..busy(prefill).end)),
    };
    let _ = set("load_seconds", phase(LOAD).map(|load| load.row.duration_ns as f64 / 1e9));
    let _ = set("time_to_first_token_seconds", first_token);
    let decoding = set("decode_seconds", decode.map(seconds));
    let latency = set("latency_seconds", Ok(seconds(work.clone())));
    let per = |amount: &Figure, of: &Figure| {
        Some(amount.clone()? / of.clone()?)
            .filter(|ratio| ratio.is_finite())
            .ok_or("it would divide by zero".to_owned())
    };
    let _ = set("output_tokens_per_second", per(&output, &latency));
    let _ = set(
        "total_tokens_per_second",
        per(&input.and_then(|input| Ok(input + output.clone()?)), &latency),
    );
    let decoded = decoded.map_or(output.clone(), Ok);
    let _ = set("decode_tokens_per_second", per(&decoded, &decoding));

    let peak = report.total.rusage.map(|rusage| rusage.max_rss_bytes as f64);
    let _ =
        set("peak_memory_bytes", peak.ok_or("the kernel's counters could not be read".to_owned()));
    let _ = set("anonymous_bytes", total(Metric::AnonymousMemory));
    for metric in [Metric::Loaded, Metric::Reloaded, Metric::MajorFaults] {
        let _ = set(metric.key(), total(metric));
    }
    let _ = set("stall_seconds", total(Metric::Stall).map(|ns| ns / 1e9));

    let spent = total(Metric::Energy).and_then(|_| {
        let power = report.power.as_ref().ok_or("no power sensor was read")?;
        let is_short = work.end - work.start < LEAST_INTERVALS * power.interval_ns;
        let spent = power.curve.spent(std::slice::from_ref(&work)).filter(|_| !is_short);
        Ok(spent.ok_or("the work was too short for the sensor's rate")?)
    });
    let joules = set("energy_joules", spent.clone().map(|spent| spent.joules));
    let _ = set("mean_watts", per(&joules, &Ok(seconds(work))));
    let _ = set("peak_watts", spent.map(|spent| spent.peak_watts));
    let _ = set("joules_per_output_token", per(&joules, &output));
    figures
}

/// The time from a phase's first step to its last, which excludes the engine's shutdown.
fn busy(phase: &Phase) -> Range<u64> {
    let steps = phase
        .spans
        .iter()
        .flat_map(|span| &span.steps)
        .map(|step| step.start_ns..step.start_ns + step.duration_ns);
    let spans = phase.spans.iter().map(|span| span.start_ns..span.start_ns + span.duration_ns);
    steps.reduce(hull).or(spans.reduce(hull)).unwrap_or_default()
}

fn hull(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// The number in the last match, since a program's final figure comes after its running ones.
fn captured(pattern: &Regex, printed: &str) -> Figure {
    let found = pattern
        .captures_iter(printed)
        .last()
        .and_then(|groups| groups.get(1))
        .ok_or("the output did not match")?
        .as_str();
    // A number such as 21,456 could be read two ways, and is refused.
    with_point(found)?;
    Decimal::BOTH
        .iter()
        .find_map(|decimal| decimal.read(found))
        .ok_or(format!("`{found}` in the output is not a number"))
}
