//! A sweep's rows. Serialised, they are its JSON: keys may be added, never changed or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
    /// How many runs succeeded. The figures come from these alone.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    /// The kernel killed the command for memory.
    Killed,
}

impl Row {
    pub fn spread(&self, figure: &str) -> Option<Spread> {
        *self.figures.get(figure)?
    }

    pub fn median(&self, figure: &str) -> Option<f64> {
        self.spread(figure).map(|spread| spread.median)
    }
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            min: values[0],
            max: values[last],
        })
    }
}
