//! Regression gates: limits on a report, from a budget or a baseline. A limit that cannot be
//! checked fails. See `docs/ci.md`.

pub mod baseline;
pub mod budget;
pub mod cpu_changes;
pub mod diff;
pub mod first_budget;
mod judge;
pub mod origin;
mod requests;
mod tensors;
#[cfg(test)]
mod tests;

use faultscope_text::units::count;
pub use judge::{Check, Verdict};
use requests::RequestMeasure;
use tensors::TensorLimit;

use crate::measure::{Bound, Metric, Pattern, Report, Row, energy::THROTTLED};

/// A shorter phase's speed is mostly noise.
const MIN_TIMED_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Gate {
    pub limits: Vec<Limit>,
    /// Where the limits were measured, by [`origin::KEYS`].
    pub origin: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

pub struct Limit {
    /// `None` for the total.
    pub phase: Option<String>,
    pub rule: Rule,
}

pub enum Rule {
    /// An upper or a lower limit.
    Bounded(Measure, Bound, f64),
    Pattern(Vec<Pattern>),
    OfTensors(TensorLimit, Bound, f64),
    OfRequests(RequestMeasure, f64),
    /// A limit that cannot be checked, and why.
    Broken {
        key: String,
        reason: String,
    },
}

/// A metric as it is, or divided by the amount of work.
#[derive(Clone, Copy)]
pub struct Measure {
    pub metric: Metric,
    pub per: Option<Per>,
}

#[derive(Clone, Copy)]
pub enum Per {
    Token,
    Step,
}

impl Per {
    fn name(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Step => "step",
        }
    }

    /// What a budget writes before a metric's key.
    fn prefix(self) -> String {
        format!("per_{}.", self.name())
    }

    fn count(self, row: &Row) -> Option<u64> {
        match self {
            Self::Token => row.tokens,
            Self::Step => row.counted_steps,
        }
    }
}

impl Measure {
    /// The measure that shows that a run did all its work, since doing less would pass every upper
    /// limit. `None` for a run that was ended on request, which has no fixed amount of work.
    pub fn of_work(report: &Report) -> Option<Self> {
        let measures = [Metric::Tokens, Metric::Steps].map(|metric| Self { metric, per: None });
        let is_counted =
            |measure: &Self| measure.of(&report.total.row).is_ok_and(|amount| amount > 0.0);
        measures.into_iter().find(is_counted).filter(|_| !report.ended_on_request)
    }

    pub fn name(self) -> String {
        self.per.map_or(String::new(), Per::prefix) + self.metric.key()
    }

    pub fn of(self, row: &Row) -> Result<f64, String> {
        let value = self.metric.of(row).map_err(|reason| format!("not measured: {reason}"))?;
        let flags = &row.energy.energy_flags;
        if let Some(flag) = flags.iter().find(|&&flag| self.metric.is_energy() && flag != THROTTLED)
        {
            return Err(format!("the energy is flagged {flag}"));
        }
        let Some(per) = self.per else { return Ok(value) };
        match per.count(row) {
            Some(count @ 1..) => Ok(value / count as f64),
            _ => Err(format!("not measured: there is no {} count", per.name())),
        }
    }

    /// How exact the row's figure is, for the metrics that may be only a bound.
    fn bound(self, row: &Row) -> Option<Bound> {
        let method = match self.metric {
            Metric::WorkingSet => row.measures.working_set_method,
            Metric::CopiedWorkingSet => row.copied_working_set_method,
            _ => None,
        };
        method.map(|method| method.bound)
    }
}

/// Why a trace's counts cannot be relied on, by JSON key.
pub fn defects(report: &Report) -> [(&'static str, Option<String>); 4] {
    let causes = Vec::from_iter(report.lost_events_by_cause.keys().map(String::as_str)).join(", ");
    let unused = report.used_no_model().then_some("no use of a model was seen; check --model");
    let cut = (!report.complete).then_some("the trace is incomplete: it is cut or damaged");
    let lost = (report.lost_events > 0).then(|| {
        format!("{} lost ({causes}), so the counts are too low", count(report.lost_events, "event"))
    });
    let failed = report.failure().map(|code| {
        format!("the command failed with status {code}, so it did not do all its work")
    });
    [
        ("files", unused.map(str::to_owned)),
        ("complete", cut.map(str::to_owned)),
        ("lost_events", lost),
        ("exit_code", failed),
    ]
}
