//! Writes a budget that several runs of the same work pass, with room for their noise.

use anyhow::{Result, ensure};
use faultscope_engines::name;
use faultscope_text::units::count;

use super::{
    MIN_TIMED_NS, Measure, Per,
    baseline::{DEFAULTS, no_worse_than, reference, steady_rows},
    origin,
};
use crate::measure::{Measures, Metric, Report, Row, Unit};

/// The margin, in multiples of the runs' range: a few runs vary less than many would.
const SPREADS_OF_ROOM: f64 = 2.0;
const MIN_SLOWDOWN: f64 = 2.0;
const PER_TOKEN: [Metric; 2] = [Metric::Reloaded, Metric::MajorFaults];

/// `margin` replaces each key's default relative margin.
pub fn write(runs: &[Report], margin: Option<f64>) -> Result<String> {
    let made_from = count(runs.len() as u64, "run");
    let mut text = format!(
        "# Limits for `faultscope check`, from {made_from} with room for noise.\n\n[system]\n"
    );
    for (key, value) in origin::of(&runs[0]) {
        text += &format!("{key} = {}\n", quoted(&value));
    }
    let mut has_limits = false;
    for (phase, _) in steady_rows(&runs[0]) {
        let rows =
            runs.iter().map(|run| Some(steady_rows(run).find(|(name, _)| *name == phase)?.1));
        let Some(rows) = rows.collect::<Option<Vec<_>>>() else { continue };
        let mut lines = limits(&rows, margin, phase.as_deref() == Some(name::DECODE));
        lines.extend(phase.as_deref().and_then(|name| speed_limit(runs, name)));
        if !lines.is_empty() {
            lines.extend(least_work(runs).filter(|_| phase.is_none()));
            let table =
                phase.map_or("total".to_owned(), |name| format!("phase.{}", key_text(&name)));
            text += &format!("\n[{table}]\n{}\n", lines.join("\n"));
            // Any program has a heap, so a limit on that alone does not count.
            has_limits |= rows.iter().all(|row| {
                let Measures { counts, working_set_bytes, .. } = &row.measures;
                counts.loaded_bytes.or(counts.major_faults).or(*working_set_bytes).is_some()
            });
        }
    }
    ensure!(
        has_limits,
        "these traces measured no faults or bytes of a model; record them with --model, or with sudo"
    );
    Ok(text)
}

fn limits(rows: &[&Row], margin: Option<f64>, per_token: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (metric, share, least) in DEFAULTS {
        let pers = [None]
            .into_iter()
            .chain((per_token && PER_TOKEN.contains(&metric)).then_some(Some(Per::Token)));
        for measure in pers.map(|per| Measure { metric, per }) {
            let values: Result<Vec<_>, _> =
                rows.iter().map(|row| reference(measure, row)).collect();
            let Ok(values) = values else { continue };
            let (low, high) = extremes(&values);
            let limit = high
                + (SPREADS_OF_ROOM * (high - low)).max(high * margin.unwrap_or(share)).max(least);
            lines.push(match metric.unit() {
                Unit::Bytes => {
                    format!("{} = \"{}MiB\"", measure.name(), (limit / f64::from(1 << 20)).ceil())
                }
                _ => format!("{} = {}", measure.name(), limit.ceil()),
            });
        }
    }
    let patterns: Option<Vec<_>> = rows.iter().map(|row| row.measures.pattern).collect();
    if let Some(worst) = patterns.and_then(|all| all.into_iter().max()) {
        let names =
            Vec::from_iter(no_worse_than(worst).into_iter().map(|pattern| quoted(&pattern.name())));
        lines.push(format!("pattern = [{}]", names.join(", ")));
    }
    lines
}

/// Whether `write` limits the speed of any phase.
pub fn limits_speed(runs: &[Report]) -> bool {
    runs[0].phases.iter().any(|phase| speed_limit(runs, &phase.name).is_some())
}

/// Half the slowest run's speed, or less if the runs differ much, since time is noisier than bytes.
fn speed_limit(runs: &[Report], name: &str) -> Option<String> {
    let rows =
        runs.iter().map(|run| Some(&run.working_phases().find(|phase| phase.name == name)?.row));
    let rows = rows.collect::<Option<Vec<_>>>()?;
    if rows.iter().any(|row| row.time_account.busy_ns() < MIN_TIMED_NS) {
        return None;
    }
    let range = |measure: Measure| {
        let values = rows.iter().map(|row| measure.of(row).ok()).collect::<Option<Vec<_>>>()?;
        let (low, high) = extremes(&values);
        (low > 0.0).then(|| (low, high, MIN_SLOWDOWN.max((high / low).powf(SPREADS_OF_ROOM))))
    };
    let [rate, step] = [(Metric::TokensPerSecond, None), (Metric::Duration, Some(Per::Step))]
        .map(|(metric, per)| Measure { metric, per });
    // A server's duration includes its short pauses.
    let is_unbroken = rows.iter().all(|row| row.time_account.idle_ns == 0);
    match (range(rate), range(step).filter(|_| is_unbroken)) {
        (Some((low, _, slowdown)), _) => {
            Some(format!("min.{} = {:.2}", rate.name(), low / slowdown))
        }
        (None, Some((_, high, slowdown))) => {
            Some(format!("{} = \"{}ms\"", step.name(), (high * slowdown / 1e6).ceil()))
        }
        (None, None) => None,
    }
}

fn least_work(runs: &[Report]) -> Option<String> {
    let measure = Measure::of_work(&runs[0])?;
    let amounts: Option<Vec<_>> = runs.iter().map(|run| measure.of(&run.total.row).ok()).collect();
    let (low, high) = extremes(&amounts?);
    let least = (low - SPREADS_OF_ROOM * (high - low)).max(1.0);
    Some(format!("min.{} = {least}", measure.name()))
}

fn extremes(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::MAX, 0f64), |(low, high), &value| (low.min(value), high.max(value)))
}

fn key_text(name: &str) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare && !name.is_empty() { name.to_owned() } else { quoted(name) }
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        other => format!("\\U{:08X}", u32::from(other)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
