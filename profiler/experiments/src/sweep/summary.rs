//! Summarises a sweep's journal as one row for each point.

use std::collections::BTreeMap;

use faultscope_analysis::sweep::{Row, Spread, Status, Summary};

use super::{
    figures::FIGURES,
    journal::{Entry, Journal},
    plan::{Point, SweepPlan},
};

pub fn summarise(plan: &SweepPlan, points: &[Point], journal: &Journal, complete: bool) -> Summary {
    let captured = plan
        .work
        .captures
        .iter()
        .map(|(name, _)| name.as_str())
        .filter(|name| !FIGURES.contains(name));
    let figures = Vec::from_iter(FIGURES.into_iter().chain(captured.clone()).map(str::to_owned));
    let mut rows = Vec::from_iter(
        points.iter().filter_map(|point| row_of(point, &journal.of(point), &figures)),
    );
    let scores = Vec::from_iter(rows.iter().map(|row| {
        row.median("output_tokens_per_second").zip(row.median("joules_per_output_token"))
    }));
    for (row, score) in rows.iter_mut().zip(&scores) {
        let beats = |own: (f64, f64), other: &(f64, f64)| {
            other.0 >= own.0 && other.1 <= own.1 && *other != own
        };
        row.on_front = score.map(|own| !scores.iter().flatten().any(|other| beats(own, other)));
    }
    let axes = plan.axes.iter().map(|(name, _)| name.clone()).collect();
    Summary {
        schema_version: faultscope_analysis::SCHEMA_VERSION,
        command: super::privacy::masked(&plan.work, &plan.work.command).words,
        axes,
        figures,
        captured: captured.map(str::to_owned).collect(),
        complete,
        rows,
    }
}

fn row_of(point: &Point, entries: &[&Entry], names: &[String]) -> Option<Row> {
    let good = Vec::from_iter(entries.iter().filter(|entry| entry.status == Status::Ok));
    let mut notes = Vec::from_iter(entries.iter().flat_map(|entry| entry.notes.clone()));
    notes.sort();
    notes.dedup();
    let mut row = Row {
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
        let spread = values
            .collect::<Result<Vec<_>, _>>()
            .and_then(|values| Spread::of(values).ok_or("no run of this point worked".to_owned()));
        row.figures.insert(
            name.clone(),
            spread.map_err(|reason| row.unmeasured.insert(name.clone(), reason)).ok(),
        );
    }
    Some(row)
}
