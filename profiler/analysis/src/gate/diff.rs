//! Two runs side by side. Serialised, it is the JSON of `diff`.

use std::{cmp::Reverse, collections::HashMap};

use serde::Serialize;

use super::{
    cpu_changes::{self, CpuChange},
    origin,
};
use crate::measure::{
    Counts, Measures, Metric, Number, Report, Row, SCHEMA_VERSION, TensorRow, Unmeasured, Weight,
};

#[derive(Serialize)]
pub struct Diff {
    pub schema_version: u32,
    /// The figure that rows are sorted by, largest change first.
    pub ordered_by: Weight,
    pub phases: Vec<Compared>,
    pub total: Compared,
    /// The tensors whose figures changed, over the whole run.
    pub tensors: Vec<Compared>,
    /// Where both runs have samples of the registers: CPU time by phase and kind of tensor.
    pub cpu: Vec<CpuChange>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Compared {
    pub name: String,
    /// `a` or `b`, for what only one run has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_in: Option<&'static str>,
    pub pattern: [Option<String>; 2],
    pub measures: Vec<Change>,
    #[serde(skip)]
    size: u64,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(rename = "key")]
    pub metric: Metric,
    pub a: Option<Number>,
    pub b: Option<Number>,
    pub change: Option<Number>,
    pub unmeasured: Unmeasured,
}

type CountOf = fn(&Counts) -> Option<u64>;

const TENSOR_METRICS: [(Metric, CountOf); 5] = [
    (Metric::Loaded, |counts| counts.loaded_bytes),
    (Metric::Reloaded, |counts| counts.reloaded_bytes),
    (Metric::MajorFaults, |counts| counts.major_faults),
    (Metric::MinorFaults, |counts| counts.minor_faults),
    (Metric::Stall, |counts| counts.stall_ns),
];

impl Diff {
    /// By default, sorts by the first of `Weight::ALL` that both runs measured, and not both as 0.
    pub fn of(runs: [&Report; 2], weight: Option<Weight>) -> Self {
        let totals = |weight: Weight| runs.map(|run| weight.of_row(&run.total.row));
        let is_nonzero =
            |weight: &Weight| matches!(totals(*weight), [Some(a), Some(b)] if a > 0 || b > 0);
        let weight = weight.or(Weight::ALL.into_iter().find(is_nonzero)).unwrap_or(Weight::Bytes);
        let phases =
            paired(runs.map(|run| {
                run.phases.iter().map(|phase| (phase.name.clone(), &phase.row)).collect()
            }));
        let mut phases =
            Vec::from_iter(phases.into_iter().map(|(name, rows)| of_rows(name, rows, weight)));
        let mut reasons = Vec::new();
        let tensors = paired(runs.map(named_tensors)).into_iter().map(|(name, rows)| {
            let mut compared = of_tensors(name, rows, runs.map(|run| &run.total.row), weight);
            compared.measures.iter_mut().for_each(|change| change.unmeasured.share(&mut reasons));
            compared
        });
        let mut tensors = Vec::from_iter(
            tensors.filter(|tensor| tensor.measures.iter().any(|measure| measure.a != measure.b)),
        );
        if weight == Weight::Cpu {
            phases.iter_mut().for_each(Compared::size_by_cpu_time);
        }
        phases.sort_by_key(|compared| Reverse(compared.size));
        tensors.sort_by_key(|compared| Reverse(compared.size));
        let mut warnings = origin::warnings("A", &origin::of(runs[0]), runs[1]);
        for (label, run) in ["A", "B"].into_iter().zip(runs) {
            let flagged = run.rows().filter(|(_, row)| !row.energy.energy_flags.is_empty());
            let flagged = flagged.map(|(name, row)| {
                format!("the energy of {name} is flagged {}", row.energy.energy_flags.join(", "))
            });
            let own = run.all_warnings().into_iter().chain(flagged);
            warnings.extend(own.map(|warning| format!("in {label}, {warning}")));
        }
        let total = of_rows("total".to_owned(), runs.map(|run| Some(&run.total.row)), weight);
        Self {
            schema_version: SCHEMA_VERSION,
            ordered_by: weight,
            phases,
            total,
            tensors,
            cpu: cpu_changes::between(runs),
            warnings,
        }
    }
}

impl Compared {
    fn size_by_cpu_time(&mut self) {
        let change = self.measures.iter().find(|change| change.metric == Metric::Cpu);
        self.size = change.and_then(|change| change.change).map_or(0, |by| by.0.abs() as u64);
    }
}

/// A name that two files share gets its file's number.
fn named_tensors(run: &Report) -> Vec<(String, &TensorRow)> {
    let mut first_file = HashMap::new();
    let named = run.total.row.tensors.iter().map(|row| {
        match *first_file.entry(&row.name).or_insert(row.file) == row.file {
            true => (row.name.clone(), row),
            false => (format!("{} (file {})", row.name, row.file + 1), row),
        }
    });
    named.collect()
}

fn paired<T>(sides: [Vec<(String, &T)>; 2]) -> Vec<(String, [Option<&T>; 2])> {
    let (mut places, mut pairs) = (HashMap::new(), Vec::new());
    for (side, rows) in sides.into_iter().enumerate() {
        for (name, row) in rows {
            let place = *places.entry(name.clone()).or_insert(pairs.len());
            if place == pairs.len() {
                pairs.push((name, [None; 2]));
            }
            pairs[place].1[side] = Some(row);
        }
    }
    pairs
}

fn of_rows(name: String, rows: [Option<&Row>; 2], weight: Weight) -> Compared {
    let figures = |&metric: &Metric| (metric, rows.map(|row| metric.of(row?).ok()));
    compared(
        name,
        rows.map(|row| Some(&row?.measures)),
        Metric::COMPARABLE.iter().map(figures),
        weight,
    )
}

fn of_tensors(
    name: String,
    rows: [Option<&TensorRow>; 2],
    totals: [&Row; 2],
    weight: Weight,
) -> Compared {
    // A run with too many tensors omits its idle ones.
    let is_idle = |side: usize| rows[side].is_none() && totals[side].unlisted_tensors.is_some();
    let figures = TENSOR_METRICS.into_iter().map(|(metric, count_of)| {
        let count = |side: usize| match is_idle(side) {
            true => count_of(&totals[side].measures.counts).map(|_| 0),
            false => count_of(&rows[side]?.measures.counts),
        };
        (metric, [0, 1].map(|side| count(side).map(|count| count as f64)))
    });
    let compared = compared(name, rows.map(|row| Some(&row?.measures)), figures, weight);
    Compared { only_in: compared.only_in.filter(|_| !is_idle(0) && !is_idle(1)), ..compared }
}

fn compared(
    name: String,
    sides: [Option<&Measures>; 2],
    figures: impl Iterator<Item = (Metric, [Option<f64>; 2])>,
    weight: Weight,
) -> Compared {
    let [before, after] =
        sides.map(|side| side.and_then(|measures| weight.of(&measures.counts)).unwrap_or(0));
    let changes = figures.filter(|(_, sides)| *sides != [None; 2]).map(|(metric, [a, b])| {
        let why = |side: usize| {
            sides[side]
                .map_or("that run has no such row", |measures| measures.unmeasured.reason(metric))
        };
        let mut unmeasured = Unmeasured::default();
        let change = a.zip(b).map(|(a, b)| b - a).ok_or("only one run has the figure");
        Change {
            metric,
            a: unmeasured.note("a", a.ok_or(why(0))).map(Number),
            b: unmeasured.note("b", b.ok_or(why(1))).map(Number),
            change: unmeasured.note("change", change).map(Number),
            unmeasured,
        }
    });
    Compared {
        name,
        only_in: sides.iter().position(Option::is_none).map(|missing| ["b", "a"][missing]),
        pattern: sides.map(|side| Some(side?.pattern?.name())),
        measures: changes.collect(),
        size: before.abs_diff(after),
    }
}
