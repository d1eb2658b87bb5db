//! Limits taken from an earlier trace, with tolerances.

use std::str::FromStr;

use faultscope_phases::PhaseRole;
use faultscope_text::input::{number::with_point, suggestion};

use super::{Gate, Limit, MIN_TIMED_NS, Measure, Rule, budget::amount, defects, origin};
use crate::measure::{Bound, Metric, Pattern, Report, Row};

const MIB: f64 = (1 << 20) as f64;

/// The metrics compared by default, each with the share and the absolute amount that it may grow
/// by. Minor faults vary with the size of the folios that happen to be cached.
pub const DEFAULTS: [(Metric, f64, f64); 8] = [
    (Metric::MajorFaults, 0.1, 8.0),
    (Metric::MinorFaults, 0.5, 64.0),
    (Metric::Loaded, 0.1, MIB),
    (Metric::Reloaded, 0.1, MIB),
    (Metric::WorkingSet, 0.1, 2.0 * MIB),
    (Metric::AnonymousMemory, 0.1, 16.0 * MIB),
    (Metric::Copied, 0.1, 2.0 * MIB),
    (Metric::DeviceMemory, 0.1, 16.0 * MIB),
];

/// The defaults that a sound baseline may lack, such as an import or an older trace.
const OPTIONAL: [Metric; 4] =
    [Metric::WorkingSet, Metric::AnonymousMemory, Metric::Copied, Metric::DeviceMemory];

/// One `--tolerance`. Without a metric, it applies to each of [`DEFAULTS`].
#[derive(Clone)]
pub struct Tolerance {
    metric: Option<Metric>,
    /// A share and an amount; `None` turns the comparison off.
    room: Option<(f64, f64)>,
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (name, room) = text
            .split_once('=')
            .map_or((None, &*text), |(name, room)| (Some(name.trim()), room.trim()));
        if (name, room) == (Some(Metric::Pattern.key()), "off") {
            return Ok(Self { metric: Some(Metric::Pattern), room: None });
        }
        let named = |name| {
            Metric::named(name).ok_or_else(|| {
                format!("unknown key{}", suggestion(name, Metric::comparable_keys()))
            })
        };
        let metric = name.map(named).transpose()?;
        let room = match (metric, room) {
            (Some(_), "off") => None,
            (Some(metric), room) if !room.ends_with('%') => {
                Some((0.0, amount(room, metric.unit())?))
            }
            (_, room) => Some((share(room)?, 0.0)),
        };
        Ok(Self { metric, room })
    }
}

pub fn share(text: &str) -> Result<f64, String> {
    let percent = with_point(text)?.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .map(|percent| percent / 100.0)
        .ok_or("expected a share such as 20%".to_owned())
}

/// The rows that every run should have, by phase name; `None` is the total.
pub fn steady_rows(report: &Report) -> impl Iterator<Item = (Option<String>, &Row)> {
    // Whether a run has an idle phase depends on timing.
    let phases = report.phases.iter().filter(|phase| phase.role != PhaseRole::Idle);
    phases.map(|phase| (Some(phase.name.clone()), &phase.row)).chain([(None, &report.total.row)])
}

/// A figure that later runs can be compared with.
pub fn reference(measure: Measure, row: &Row) -> Result<f64, String> {
    match measure.bound(row) == Some(Bound::Lower) {
        true => Err("it is only a lower bound".to_owned()),
        false => measure.of(row),
    }
}

pub fn gate(baseline: &Report, report: &Report, tolerances: &[Tolerance]) -> Gate {
    let mut gate = Gate {
        warnings: origin::warnings("the baseline", &origin::of(baseline), report),
        ..Gate::default()
    };
    for (key, flaw) in defects(baseline) {
        if let Some(flaw) = flaw {
            gate.refuse(key, format!("in the baseline, {flaw}"));
        }
    }
    let given = |metric| Some(tolerances.iter().rfind(|given| given.metric == metric)?.room);
    let default_of = |metric| DEFAULTS.iter().find(|(default, ..)| *default == metric);
    let is_measured =
        |measure| steady_rows(baseline).any(|(_, row)| reference(measure, row).is_ok());
    let is_excused = |measure: Measure, is_asked: bool, row: &Row| match is_asked {
        true => is_measured(measure) && !(measure.metric.is_energy() && row.tokens.is_some()),
        false => is_measured(measure) || OPTIONAL.contains(&measure.metric),
    };
    // Missing device memory needs no warning if neither run has a GPU.
    let is_missed = |measure: Measure| {
        !is_measured(measure)
            && (measure.metric != Metric::DeviceMemory || measure.of(&report.total.row).is_ok())
    };
    for (phase, row) in steady_rows(baseline) {
        for &metric in Metric::COMPARABLE {
            let asked = given(Some(metric));
            let default = default_of(metric).map(|&(_, share, least)| {
                Some((given(None).flatten().map_or(share, |(share, _)| share), least))
            });
            let Some((share, least)) = asked.or(default).flatten() else { continue };
            let measure = Measure { metric, per: None };
            let rule = match reference(measure, row) {
                Ok(value) if metric.more_is_better() => {
                    Rule::Bounded(measure, Bound::Lower, value - (value * share).max(least))
                }
                Ok(value) => {
                    Rule::Bounded(measure, Bound::Upper, value + (value * share).max(least))
                }
                // Some rows never have some measures, such as a rate without tokens.
                Err(reason) if is_excused(measure, asked.is_some(), row) => {
                    if asked.is_some() || is_missed(measure) && phase.is_none() {
                        let place = phase.as_deref().unwrap_or("the total");
                        gate.warnings.push(format!(
                            "{} is not compared in {place}; in the baseline, {reason}",
                            metric.key()
                        ));
                    }
                    continue;
                }
                Err(reason) => Rule::Broken {
                    key: metric.key().to_owned(),
                    reason: format!(
                        "in the baseline, {reason}; or give --tolerance {}=off",
                        metric.key()
                    ),
                },
            };
            gate.limits.push(Limit { phase: phase.clone(), rule });
        }
        if let Some(worst) = row.measures.pattern.filter(|_| given(Some(Metric::Pattern)).is_none())
        {
            gate.limits.push(Limit { phase, rule: Rule::Pattern(no_worse_than(worst)) });
        }
    }
    if given(Some(Metric::TokensPerSecond)).is_none() {
        gate.warnings.extend(slowdowns(baseline, report));
    }
    if gate.limits.is_empty() {
        gate.refuse("baseline", "nothing is left to compare; turn fewer keys off");
    }
    if report.ended_on_request && !baseline.ended_on_request {
        let reason = "the command was ended early, and the baseline's was not; record it again";
        gate.refuse("ended_on_request", reason);
    }
    if let Some(measure) = Measure::of_work(baseline)
        && let Some((share, least)) = given(Some(measure.metric)).unwrap_or(Some((0.0, 0.0)))
        && let Ok(amount) = measure.of(&baseline.total.row)
    {
        let rule = Rule::Bounded(measure, Bound::Lower, amount - (amount * share).max(least));
        gate.limits.push(Limit { phase: None, rule });
    }
    gate
}

/// Speed fails a gate only if that was asked for, but a run at half the speed must not pass unsaid.
fn slowdowns<'a>(baseline: &'a Report, report: &'a Report) -> impl Iterator<Item = String> {
    baseline.working_phases().filter_map(|phase| {
        let (before, now) = (phase.row.tokens_per_second?, report.phase(&phase.name)?.row.tokens_per_second?);
        (now < before / 2.0 && phase.row.duration_ns >= MIN_TIMED_NS).then(|| {
            format!(
                "{} fell from {before:.1} to {now:.1} tokens a second; to fail on that, give --tolerance tokens_per_second=50%",
                phase.name
            )
        })
    })
}

pub fn no_worse_than(worst: Pattern) -> Vec<Pattern> {
    Pattern::ALL.into_iter().filter(|&pattern| pattern <= worst).collect()
}
