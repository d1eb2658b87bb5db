//! Regression gates: limits on a report, from a budget or a baseline. A limit that cannot be
//! checked fails. See `docs/ci.md`.

pub mod baseline;
pub mod budget;
pub mod diff;
pub mod first_budget;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::{
    analysis::{
        Bound, Pattern, Report, Row,
        energy::THROTTLED,
        keys::{Key, Unit},
    },
    input::suggestion,
    units::count,
};

#[derive(Default)]
pub struct Gate {
    pub limits: Vec<Limit>,
    /// Where the limits were measured, as the keys of [`origin_of`].
    pub origin: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

pub struct Limit {
    /// `None` for the total.
    pub phase: Option<String>,
    pub rule: Rule,
}

pub enum Rule {
    AtMost(Measure, f64),
    AtLeast(Measure, f64),
    Pattern(Vec<Pattern>),
    /// It cannot be checked, and why.
    Broken {
        key: String,
        reason: String,
    },
}

#[derive(Clone, Copy)]
pub struct Measure {
    pub key: &'static Key,
    /// `token` or `step`.
    pub per: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Check {
    /// A phase's name, `total`, or `trace`.
    pub phase: String,
    pub key: String,
    pub passed: bool,
    pub detail: String,
}

impl Measure {
    pub fn name(self) -> String {
        self.per.map_or(String::new(), |unit| format!("per_{unit}.")) + self.key.name
    }

    pub fn of(self, row: &Row) -> Result<f64, String> {
        let value = self.key.of(row).map_err(|reason| format!("not measured: {reason}"))?;
        let flags = &row.energy.energy_flags;
        if let Some(flag) = flags.iter().find(|&&flag| self.key.is_energy() && flag != THROTTLED) {
            return Err(format!("the energy is flagged {flag}"));
        }
        let Some(unit) = self.per else { return Ok(value) };
        let units = if unit == "token" { row.tokens } else { Some(row.steps) };
        Ok(value
            / units
                .filter(|&units| units > 0)
                .ok_or(format!("not measured: there is no {unit} count"))? as f64)
    }
}

pub fn origin_of(report: &Report) -> Vec<(String, String)> {
    let system = &report.system;
    let facts = [
        ("kernel", system.kernel.clone()),
        ("arch", system.arch.clone()),
        ("page_size", Some(system.page_size.to_string())),
        ("backend", Some(report.backend.clone())),
    ];
    facts
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.unwrap_or("unknown".to_owned())))
        .collect()
}

/// `source` is what `origin` describes, such as "the baseline".
pub fn origin_warnings(source: &str, origin: &[(String, String)], report: &Report) -> Vec<String> {
    let differences = origin_of(report).into_iter().filter_map(|(key, own)| {
        let (_, theirs) = origin.iter().find(|(name, value)| *name == key && *value != own)?;
        let what = key.replace('_', " ").replace("backend", "back end");
        Some(format!("{source} is from {what} {theirs} and this trace from {own}; fault counts differ with that, so rely on bytes or record it again"))
    });
    differences.collect()
}

/// Why a trace's counts cannot be relied on, by JSON key.
pub fn defects(report: &Report) -> [(&'static str, Option<String>); 4] {
    let causes = Vec::from_iter(report.lost_events_by_cause.keys().map(String::as_str)).join(", ");
    [
        (
            "files",
            report.used_no_model().then(|| "no use of a model was seen; check --model".to_owned()),
        ),
        (
            "complete",
            (!report.complete).then(|| "the trace is incomplete: it is cut or damaged".to_owned()),
        ),
        (
            "lost_events",
            (report.lost_events > 0).then(|| {
                format!(
                    "{} lost ({causes}), so the counts are too low",
                    count(report.lost_events, "event")
                )
            }),
        ),
        (
            "exit_code",
            report.failure().map(|code| {
                format!("the command failed with status {code}, so it did not do all its work")
            }),
        ),
    ]
}

impl Gate {
    pub fn judge(&self, report: &Report) -> Verdict {
        let of_trace = defects(report).into_iter().map(|(key, defect)| Check {
            phase: "trace".to_owned(),
            key: key.to_owned(),
            passed: defect.is_none(),
            detail: defect.unwrap_or_default(),
        });
        let checks =
            Vec::from_iter(of_trace.chain(self.limits.iter().map(|limit| limit.check(report))));
        let mut warnings = self.warnings.clone();
        warnings.extend(origin_warnings("the budget", &self.origin, report));
        warnings.extend(report.approximate.then(|| {
            "phases read from the output begin late; their figures are approximate".to_owned()
        }));
        warnings.extend(report.warnings.iter().cloned());
        Verdict { passed: checks.iter().all(|check| check.passed), checks, warnings }
    }
}

impl Limit {
    fn check(&self, report: &Report) -> Check {
        let (key, outcome) = match &self.rule {
            Rule::Broken { key, reason } => (key.clone(), Err(reason.clone())),
            &Rule::AtMost(measure, limit) => (
                measure.name(),
                self.row(report).and_then(|row| compare(row, measure, limit, Bound::Upper)),
            ),
            &Rule::AtLeast(measure, limit) => (
                format!("min.{}", measure.name()),
                self.row(report).and_then(|row| compare(row, measure, limit, Bound::Lower)),
            ),
            Rule::Pattern(allowed) => {
                ("pattern".to_owned(), self.row(report).and_then(|row| pattern(row, allowed)))
            }
        };
        let phase = self.phase.clone().unwrap_or("total".to_owned());
        Check {
            phase,
            key,
            passed: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|reason| reason),
        }
    }

    fn row<'a>(&self, report: &'a Report) -> Result<&'a Row, String> {
        let Some(name) = &self.phase else { return Ok(&report.total.row) };
        let names = || report.phases.iter().map(|phase| phase.name.as_str());
        let in_other_case =
            || report.phases.iter().find(|it| it.name.to_lowercase() == name.to_lowercase());
        report.phase(name).or_else(in_other_case).map(|phase| &phase.row).ok_or_else(|| {
            format!(
                "the trace has no phase {name}, only {}{}",
                Vec::from_iter(names()).join(", "),
                suggestion(name, names())
            )
        })
    }
}

fn compare(row: &Row, measure: Measure, limit: f64, side: Bound) -> Result<String, String> {
    let value = measure.of(row)?;
    let [mut shown, mut allowed] = [value, limit].map(|it| measure.key.unit.show(it));
    if shown == allowed && value != limit && measure.key.unit != Unit::Count {
        [shown, allowed] = [value, limit].map(|it| it.to_string());
    }
    let bound = row
        .measures
        .working_set_method
        .filter(|_| measure.key.name == "working_set_bytes")
        .map(|it| it.bound);
    match side {
        Bound::Upper if value > limit => Err(format!("{shown} is over the limit of {allowed}")),
        Bound::Lower if value < limit => Err(format!("{shown} is under the least of {allowed}")),
        Bound::Upper if bound == Some(Bound::Lower) => {
            Err(format!("{shown} is only a lower bound, so it may be over {allowed}"))
        }
        Bound::Upper => Ok(format!("{shown} ≤ {allowed}")),
        _ => Ok(format!("{shown} ≥ {allowed}")),
    }
}

fn pattern(row: &Row, allowed: &[Pattern]) -> Result<String, String> {
    let reason = || {
        format!(
            "not measured: {}",
            row.measures.unmeasured.0.get("pattern").map_or("", String::as_str)
        )
    };
    let pattern = row.measures.pattern.ok_or_else(reason)?;
    let names = Vec::from_iter(allowed.iter().map(|it| it.name())).join(" or ");
    if allowed.contains(&pattern) {
        Ok(pattern.name())
    } else {
        Err(format!("{}, not {names}", pattern.name()))
    }
}
