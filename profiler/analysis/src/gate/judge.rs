//! Checks a report against a gate. Serialised, the verdict is the JSON of `check`.

use faultscope_text::input::suggestion;
use serde::Serialize;

use super::{Gate, Limit, Measure, Rule, defects, origin};
use crate::measure::{Bound, Metric, Number, Pattern, Report, Row, SCHEMA_VERSION, Unit};

#[derive(Serialize)]
pub struct Verdict {
    pub schema_version: u32,
    pub passed: bool,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    /// If the gate failed: the run's first finding, which is often the one cause of many failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Cause>,
}

#[derive(Serialize)]
pub struct Cause {
    pub id: &'static str,
    pub message: String,
    pub advice: String,
}

#[derive(Serialize)]
pub struct Check {
    /// A phase's name, `total`, `requests`, or `trace`.
    pub phase: String,
    pub key: String,
    pub passed: bool,
    pub detail: String,
    /// The figure that was checked, in the key's own unit. If it is absent, `detail` says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Number>,
}

impl Gate {
    pub fn judge(&self, report: &Report) -> Verdict {
        let of_trace = defects(report).into_iter().map(|(key, defect)| Check {
            phase: "trace".to_owned(),
            key: key.to_owned(),
            passed: defect.is_none(),
            detail: defect.unwrap_or_default(),
            value: None,
            limit: None,
        });
        let checks =
            Vec::from_iter(of_trace.chain(self.limits.iter().map(|limit| limit.check(report))));
        let mut warnings = self.warnings.clone();
        warnings.extend(origin::warnings("the budget", &self.origin, report));
        warnings.extend(report.cautions());
        let passed = checks.iter().all(|check| check.passed);
        let first = report.findings.first().filter(|own| !passed && own.id != "healthy");
        let finding = first.map(|own| Cause {
            id: own.id,
            message: own.message.clone(),
            advice: own.advice.clone(),
        });
        Verdict { schema_version: SCHEMA_VERSION, passed, checks, warnings, finding }
    }
}

impl Limit {
    fn check(&self, report: &Report) -> Check {
        let row = self.row(report);
        let (key, outcome, value, limit) = match &self.rule {
            Rule::Broken { key, reason } => (key.clone(), Err(reason.clone()), None, None),
            &Rule::Bounded(measure, side, limit) => {
                let prefix = if side == Bound::Lower { "min." } else { "" };
                let value = row.as_ref().ok().and_then(|row| measure.of(row).ok());
                let outcome = row.and_then(|row| compare(row, measure, limit, side));
                (format!("{prefix}{}", measure.name()), outcome, value, Some(limit))
            }
            &Rule::OfTensors(ref tensors, side, limit) => {
                let prefix = if side == Bound::Lower { "min." } else { "" };
                let value = row.as_ref().ok().and_then(|row| Some(tensors.of(row).ok()?.0));
                let outcome = row.and_then(|row| tensors.check(row, side, limit));
                (format!("{prefix}{}", tensors.name()), outcome, value, Some(limit))
            }
            &Rule::OfRequests(measure, limit) => {
                let value = measure.of(report);
                let outcome = value.clone().and_then(|value| {
                    let [shown, allowed] = [value, limit].map(|figure| measure.unit().show(figure));
                    match value > limit {
                        true => Err(format!("{shown} is over the limit of {allowed}")),
                        false => Ok(format!("{shown} ≤ {allowed}")),
                    }
                });
                (measure.name(), outcome, value.ok(), Some(limit))
            }
            Rule::Pattern(allowed) => {
                let outcome = row.and_then(|row| pattern(row, allowed));
                (Metric::Pattern.key().to_owned(), outcome, None, None)
            }
        };
        Check {
            phase: self.phase.clone().unwrap_or("total".to_owned()),
            key,
            passed: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|reason| reason),
            value: value.map(Number),
            limit: limit.map(Number),
        }
    }

    fn row<'a>(&self, report: &'a Report) -> Result<&'a Row, String> {
        let Some(name) = &self.phase else { return Ok(&report.total.row) };
        let names = || report.phases.iter().map(|phase| phase.name.as_str());
        let in_other_case =
            || report.phases.iter().find(|phase| phase.name.to_lowercase() == name.to_lowercase());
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
    let [mut shown, mut allowed] = [value, limit].map(|figure| measure.metric.unit().show(figure));
    if shown == allowed && value != limit && measure.metric.unit() != Unit::Count {
        [shown, allowed] = [value, limit].map(|figure| figure.to_string());
    }
    match side {
        Bound::Upper if value > limit => Err(format!("{shown} is over the limit of {allowed}")),
        Bound::Lower if value < limit => Err(format!("{shown} is under the minimum of {allowed}")),
        Bound::Upper if measure.bound(row) == Some(Bound::Lower) => {
            Err(format!("{shown} is only a lower bound, so it may be over {allowed}"))
        }
        Bound::Lower if measure.bound(row) == Some(Bound::Upper) => {
            Err(format!("{shown} is only an upper bound, so it may be under {allowed}"))
        }
        Bound::Upper => Ok(format!("{shown} ≤ {allowed}")),
        _ => Ok(format!("{shown} ≥ {allowed}")),
    }
}

fn pattern(row: &Row, allowed: &[Pattern]) -> Result<String, String> {
    let reason = || format!("not measured: {}", row.measures.unmeasured.reason(Metric::Pattern));
    let pattern = row.measures.pattern.ok_or_else(reason)?;
    let names = Vec::from_iter(allowed.iter().map(|pattern| pattern.name())).join(" or ");
    if allowed.contains(&pattern) {
        Ok(pattern.name())
    } else {
        Err(format!("{}, not {names}", pattern.name()))
    }
}
