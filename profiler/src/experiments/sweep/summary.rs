//! A sweep's rows. Serialised, they are its JSON: keys may be added, never changed or removed.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    figures::FIGURES,
    journal::{Entry, Journal, Status},
    plan::{Point, SweepPlan},
};

#[derive(Serialize)]
pub struct Summary {
    pub schema_version: u32,
    pub command: Vec<String>,
    /// `axes` and `figures` give the order of the columns.
    pub axes: Vec<String>,
    pub figures: Vec<String>,
    /// The figures that come from `--capture` alone.
    pub captured: Vec<String>,
    /// False while points are still to be run.
    pub complete: bool,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub point: BTreeMap<String, String>,
    pub status: Status,
    /// How many runs worked. The figures come from these alone.
    pub runs: usize,
    pub notes: Vec<String>,
    /// Whether no other row is both faster and cheaper in energy. Absent without energy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_front: Option<bool>,
    pub figures: BTreeMap<String, Option<Spread>>,
    pub unmeasured: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Summary {
    pub fn of(plan: &SweepPlan, points: &[Point], journal: &Journal, complete: bool) -> Self {
        let captured = plan
            .work
            .captures
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| !FIGURES.contains(name));
        let figures =
            Vec::from_iter(FIGURES.into_iter().chain(captured.clone()).map(str::to_owned));
        let mut rows = Vec::from_iter(
            points.iter().filter_map(|point| Row::of(point, &journal.of(point), &figures)),
        );
        let places = Vec::from_iter(rows.iter().map(|row| {
            row.median("output_tokens_per_second").zip(row.median("joules_per_output_token"))
        }));
        for (row, place) in rows.iter_mut().zip(&places) {
            let beats = |own: (f64, f64), other: &(f64, f64)| {
                other.0 >= own.0 && other.1 <= own.1 && *other != own
            };
            row.on_front = place.map(|own| !places.iter().flatten().any(|other| beats(own, other)));
        }
        let axes = plan.axes.iter().map(|(name, _)| name.clone()).collect();
        Self {
            schema_version: crate::analysis::SCHEMA_VERSION,
            command: crate::trace::masking::command(&plan.work.command),
            axes,
            figures,
            captured: captured.map(str::to_owned).collect(),
            complete,
            rows,
        }
    }
}

impl Row {
    fn of(point: &Point, entries: &[&Entry], names: &[String]) -> Option<Self> {
        let good = Vec::from_iter(entries.iter().filter(|entry| entry.status == Status::Ok));
        let mut notes = Vec::from_iter(entries.iter().flat_map(|entry| entry.notes.clone()));
        notes.sort();
        notes.dedup();
        let mut row = Self {
            point: point.0.iter().cloned().collect(),
            status: entries.last()?.status,
            runs: good.len(),
            notes,
            on_front: None,
            figures: BTreeMap::new(),
            unmeasured: BTreeMap::new(),
        };
        for name in names {
            let values = good.iter().map(|entry| {
                entry.figures.get(name).cloned().unwrap_or(Err("it was not recorded".to_owned()))
            });
            let spread = values.collect::<Result<Vec<_>, _>>().and_then(|values| {
                Spread::of(values).ok_or("no run of this point worked".to_owned())
            });
            row.figures.insert(
                name.clone(),
                spread.map_err(|reason| row.unmeasured.insert(name.clone(), reason)).ok(),
            );
        }
        Some(row)
    }

    pub fn spread(&self, figure: &str) -> Option<Spread> {
        *self.figures.get(figure)?
    }

    fn median(&self, figure: &str) -> Option<f64> {
        self.spread(figure).map(|spread| spread.median)
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            min: values[0],
            max: values[last],
        })
    }
}
